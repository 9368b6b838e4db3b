"""nginx in front of the SuperLink: sites reach its fleet routes, and nothing else."""

import os
import shutil

from fairfl_flower.deploy.addresses import HostPort
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.errors import UserError

# Paths are relative to this file, so that no folder's name needs quoting.
_CONFIG = """\
daemon off;
pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    server_tokens off;
    client_body_temp_path temporary;
    proxy_temp_path temporary;
    fastcgi_temp_path temporary;
    uwsgi_temp_path temporary;
    scgi_temp_path temporary;

    upstream superlink {{
        server {superlink};
        keepalive 32;
        # The SuperLink closes an idle connection after 5 s.
        keepalive_timeout 3s;
    }}
    server {{
        listen {listener} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate ../{certificate};
        ssl_certificate_key ../{private_key};
        # Flower sends arrays in parts of 5 MiB.
        client_max_body_size 16m;

        # The path is built anew, so that the SuperLink sees nothing that was not matched here.
        location ~ ^/v1/fleet/([a-z-]+)$ {{
            limit_except POST {{ deny all; }}
            proxy_pass https://superlink/v1/fleet/$1;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_request_buffering off;
            proxy_buffering off;
            proxy_ssl_protocols TLSv1.2 TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate ../{authority};
        }}
        location / {{ return 403; }}
    }}
}}
"""


def find_nginx() -> str:
    # An ordinary user's PATH lacks sbin.
    if found := shutil.which("nginx", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])):
        return found
    raise UserError(
        "The server needs nginx, which keeps sites away from Flower's Control API. On Debian or Ubuntu: "
        "apt-get install nginx-light. Its own service need not run."
    )


def proxy_command(folder: ServerFolder, listener: HostPort, superlink: HostPort) -> list[object]:
    """Writes the configuration, and gives the command that serves it."""
    config = folder.running / "nginx.conf"
    config.write_text(
        _CONFIG.format(
            superlink=superlink,
            listener=listener,
            certificate=folder.certificate.name,
            private_key=folder.private_key.name,
            authority=folder.authority.name,
        )
    )
    return [find_nginx(), "-p", folder.running, "-c", config, "-e", "stderr"]
