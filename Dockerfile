# One image for the controller and the agent: plimsoll, and the helm and kustomize that it renders with.
# `make image` gives the same layout without a container engine.

FROM rust:1.95-bookworm AS plimsoll
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin plimsoll

# Built from source, so that Go's checksum database vouches for both on every architecture.
# Keep these versions equal to those in scripts/tools.sh, which the tests run.
FROM golang:1.26-bookworm AS renderers
ENV CGO_ENABLED=0
RUN go install -ldflags "-s -w -X helm.sh/helm/v4/internal/version.version=v4.2.0" helm.sh/helm/v4/cmd/helm@v4.2.0
RUN go install -ldflags "-s -w" sigs.k8s.io/kustomize/kustomize/v5@v5.8.1

# In the stage that built the binary, so that it gets the libraries that it was linked with.
FROM plimsoll AS layout
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libc6 libssl3 tzdata
COPY --from=renderers /go/bin/helm /go/bin/kustomize /usr/local/bin/
RUN scripts/image-root.sh target/release/plimsoll /image

FROM scratch
COPY --from=layout /image /
USER 65532:65532
ENV PATH=/usr/local/bin:/usr/bin:/bin
ENTRYPOINT ["plimsoll"]
