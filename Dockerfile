# One CPU image for the server and the sites.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends nginx-light \
    && rm -rf /var/lib/apt/lists/*

# PyPI's PyTorch would bring several gigabytes of CUDA.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu \
    'torch>=2.9,<2.15' 'torchvision>=0.24,<0.30'

ARG EXTRAS=medical,xgboost
COPY pyproject.toml README.md LICENSE /source/
COPY fairfl_flower /source/fairfl_flower
RUN pip install --no-cache-dir "/source[${EXTRAS}]" && rm -r /source

# A new volume takes its mode from the folder under it. These suit any user id that Compose is given.
RUN useradd --uid 1000 fairfl \
    && install -d -o fairfl -m 1777 /site /work/runs /work/federation /work/federation/bundles \
    && for n in 0 1 2 3 4; do install -d -o fairfl -m 1777 /work/federation/bundles/site-$n; done
COPY clients /work/clients
COPY datasets /work/datasets
COPY strategies /work/strategies

USER 1000
ENV HOME=/tmp USER=fairfl PYTHONUNBUFFERED=1
WORKDIR /work
CMD ["fairfl", "--help"]
