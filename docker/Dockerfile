# From the repository's root: docker build -f docker/Dockerfile --target TARGET -t evenhand .
#   proxy      in front of a remote model; no torch
#   audit      the proxy and the audit's report libraries
#   embedded   runs a model itself; the default, as it is for `evenhand serve`
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build-proxy
WORKDIR /src
COPY pyproject.toml README.md requirements/pins.txt ./
COPY normalizers normalizers
COPY service service
# Further extras, such as `litellm`.
ARG EXTRAS=""
RUN python -m venv /opt/evenhand \
 && /opt/evenhand/bin/pip install --no-cache-dir --constraint pins.txt ".[postgres${EXTRAS:+,$EXTRAS}]"

FROM build-proxy AS build-audit
RUN /opt/evenhand/bin/pip install --no-cache-dir --constraint pins.txt ".[audit]"

FROM build-proxy AS build-embedded
# PyTorch's index of CPU builds saves several GB where there is no GPU.
ARG TORCH_INDEX=""
RUN if [ -n "$TORCH_INDEX" ]; then \
      /opt/evenhand/bin/pip install --no-cache-dir --constraint pins.txt --no-deps --index-url "$TORCH_INDEX" torch; \
    fi \
 && /opt/evenhand/bin/pip install --no-cache-dir --constraint pins.txt ".[local]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --no-log-init --create-home --home-dir /var/lib/evenhand evenhand
# The proxy refuses to listen here without API keys.
ENV EVENHAND_HOST=0.0.0.0 \
    PATH=/opt/evenhand/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HF_HOME=/var/lib/evenhand/huggingface
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=15m CMD ["python", "-c", "import http.client, os; \
proxy = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('EVENHAND_PORT') or 8000)); \
proxy.request('GET', '/readyz'); raise SystemExit(proxy.getresponse().status != 200)"]
ENTRYPOINT ["evenhand"]
CMD ["serve"]

FROM runtime AS proxy
COPY --from=build-proxy /opt/evenhand /opt/evenhand

FROM runtime AS audit
COPY --from=build-audit /opt/evenhand /opt/evenhand

FROM runtime AS embedded
COPY --from=build-embedded /opt/evenhand /opt/evenhand
