# One CPU image for the server and the sites. See docs/how-to/containers.md.

# Any Debian image that has Python 3.11 or later, with venv.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends nginx-light \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/fairfl
ENV PATH=/opt/fairfl/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# pip's options for PyTorch and torchvision. PyPI's would bring several gigabytes of CUDA.
ARG TORCH_SOURCE="--index-url https://download.pytorch.org/whl/cpu"
ARG EXTRAS=medical,xgboost
# The dependencies first, around an empty package, so that a change of code leaves this layer as it is.
# Ray serves only simulation, and uv only Flower's own installing. The rest that goes is headers and tests.
COPY pyproject.toml LICENSE /source/
RUN mkdir /source/fairfl_flower && touch /source/README.md /source/fairfl_flower/__init__.py \
    && pip install --no-cache-dir --no-compile ${TORCH_SOURCE} 'torch>=2.9,<2.15' 'torchvision>=0.24,<0.30' \
    && pip install --no-cache-dir --no-compile "/source[${EXTRAS}]" \
    && pip uninstall --yes ray uv \
    && cd /opt/fairfl/lib/python3*/site-packages \
    && rm -rf torch/include torch/test pyarrow/include \
    && find torch/bin -type f ! -name torch_shm_manager -delete \
    && find numpy scipy sklearn pandas pyarrow sympy networkx -type d -name tests -prune -exec rm -r {} + \
    && { python -m compileall -qq -j 0 . || true; }

COPY README.md /source/
COPY fairfl_flower /source/fairfl_flower
RUN pip install --no-cache-dir --no-deps --force-reinstall /source && rm -r /source && fairfl --help

# A new volume takes its mode from the folder under it. These suit any user id that a container is given.
RUN useradd --uid 1000 fairfl && install -d -o fairfl -m 1777 /site /work/runs /work/federation /work/federation/bundles
COPY clients /work/clients
COPY datasets /work/datasets
COPY strategies /work/strategies

USER 1000
ENV HOME=/tmp USER=fairfl PYTHONUNBUFFERED=1
WORKDIR /work
CMD ["fairfl", "--help"]
