# A tag such as v0.1.0 publishes the binaries, the image and the charts. See docs/image.md.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep --fixed-strings --line-regexp "version = \"$version\"" Cargo.toml
          for chart in charts/*/Chart.yaml; do
            yq --exit-status ".version == \"$version\" and .appVersion == \"$version\"" "$chart"
          done
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test

  build:
    strategy:
      matrix:
        # The oldest runners, so that the binaries ask for no newer glibc than they must.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the Helm and Kustomize that the tests run
        run: |
          grep --only-matching --extended-regexp '(kubernetes-helm|kustomize)=[0-9.]+' scripts/tools.sh |
            xargs micromamba create --yes --prefix "$RUNNER_TEMP/renderers" --override-channels --channel conda-forge
          echo "$RUNNER_TEMP/renderers/bin" >>"$GITHUB_PATH"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --bin plimsoll
      - name: Pack the binary and the image
        run: |
          mkdir dist
          name=plimsoll-${GITHUB_REF_NAME#v}-linux-$ARCH
          tar --create --gzip --file "dist/$name.tar.gz" LICENSE --directory target/release plimsoll
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) scripts/image.sh target/release/plimsoll "dist/$name-image.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Push the image
        run: |
          for arch in amd64 arm64; do
            skopeo copy --preserve-digests "oci-archive:dist/plimsoll-$VERSION-linux-$arch-image.tar" \
              "docker://$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Push the charts, with that image as their default
        run: |
          for chart in plimsoll plimsoll-agent; do
            yq --inplace '.image.repository = strenv(IMAGE)' "charts/$chart/values.yaml"
          done
          helm package charts/*/ --destination dist
          for chart in dist/*.tgz; do
            helm push "$chart" "oci://$IMAGE/charts"
          done
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
