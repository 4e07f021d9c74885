# The controller, the daemon and k8s-neutron in one image. See docs/in-cluster.md.
FROM debian:12-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates nftables python3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
# The library ovs may have no wheel.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev python3-venv
COPY README.md constraints.txt pyproject.toml setup.py /source/
COPY etc /source/etc
COPY k8s_neutron /source/k8s_neutron
RUN python3 -m venv /opt/k8s-neutron \
    && /opt/k8s-neutron/bin/pip wheel --no-deps --wheel-dir /wheel /source \
    && /opt/k8s-neutron/bin/pip install -c /source/constraints.txt /wheel/*.whl

FROM base
COPY --from=build /opt/k8s-neutron /opt/k8s-neutron
ENV PATH=/opt/k8s-neutron/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["k8s-neutron-controller"]
