# From the repository's root: docker build -f deploy/Dockerfile -t ray-micro:0.1.0 .
FROM python:3.14-slim

# KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

COPY pyproject.toml README.md deploy/constraints.txt /src/
COPY ray_micro /src/ray_micro
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[h5ad,r]" && rm -r /src
COPY deploy/autoscaler /opt/autoscaler

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_SERVE_THROUGHPUT_OPTIMIZED=1 \
    RAY_SERVE_ENABLE_HA_PROXY=1

USER 1000
WORKDIR /home/ray
# With this file, a head does not query cloud metadata endpoints.
RUN echo "provider: {type: local}" > ray_bootstrap_config.yaml
EXPOSE 8000
CMD ["ray-micro", "--help"]
