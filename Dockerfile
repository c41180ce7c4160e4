# For x86-64 and arm64:
#   docker buildx build --platform linux/amd64,linux/arm64 --tag dflc .
# The image has PyTorch's default build. To choose another, such as the much smaller one for CPUs,
# pass the index that pytorch.org gives for it as --build-arg TORCH_INDEX=...
FROM python:3.12-slim AS build
# zfec has no wheel for arm64.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN python -m venv /opt/dflc
ARG TORCH_INDEX
RUN /opt/dflc/bin/pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision
COPY pyproject.toml README.md /source/
COPY deploy /source/deploy
COPY dflc_node /source/dflc_node
COPY fusion_models /source/fusion_models
RUN /opt/dflc/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/dflc /opt/dflc
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --home-dir /srv/dflc dflc \
    && install --directory --owner dflc --group dflc /srv/dflc /srv/node0 /srv/node1 /srv/node2 /srv/node3 /srv/monitoring
ENV PATH=/opt/dflc/bin:$PATH
USER 10001:10001
WORKDIR /srv/dflc
ENTRYPOINT ["dflc"]
CMD ["--help"]
