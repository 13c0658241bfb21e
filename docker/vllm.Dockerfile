# The official vLLM server with Evenhand's plugin. From the repository's root:
#   docker build -f docker/vllm.Dockerfile -t evenhand-vllm .
ARG BASE=python:3.14-slim-trixie
ARG VLLM=vllm/vllm-openai:v0.36.0

FROM ${BASE} AS wheel
WORKDIR /src
COPY pyproject.toml README.md ./
COPY normalizers normalizers
COPY service service
RUN python -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM ${VLLM}
COPY --from=wheel /wheels /wheels
# Without dependencies, so that vLLM's own versions stay as they are.
RUN uv pip install --system --no-cache --no-deps /wheels/*.whl \
 && install -d -o 2000 -g 0 -m 775 /home/vllm /home/vllm/.cache
# VLLM_PLUGINS is an allow-list: add any other plugin after a comma.
ENV VLLM_PLUGINS=evenhand \
    VLLM_NO_USAGE_STATS=1 \
    HOME=/home/vllm
WORKDIR /home/vllm
# The image's own unprivileged user.
USER 2000:0
ENTRYPOINT ["vllm", "serve"]
