# Any Debian-based image with Python 3.12 or later will do. Add a digest to pin it.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
# pip stays outside the environment, so the final image's copy has no installer.
RUN python3 -m venv --without-pip /opt/exitgate
COPY pyproject.toml constraints.txt README.md ./
COPY proxy proxy
COPY addons addons
ARG EXTRAS=valkey,pdf
RUN python3 -m pip --python /opt/exitgate/bin/python install --no-cache-dir -c constraints.txt ".[${EXTRAS}]"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin exitgate \
    && install -d -o exitgate -g exitgate /var/lib/exitgate
COPY --from=build /opt/exitgate /opt/exitgate
ENV PATH=/opt/exitgate/bin:${PATH} \
    EXITGATE_STATE=/var/lib/exitgate \
    EXITGATE_LISTEN=0.0.0.0:3128 \
    EXITGATE_ADMIN=127.0.0.1:9464
# Only /tmp and the state folder are written to, so the root can be read-only.
USER 10001:10001
EXPOSE 3128 9464
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-I", "-c", \
    "import http.client, os; c = http.client.HTTPConnection(os.environ['EXITGATE_ADMIN']); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["exitgate"]
CMD ["serve"]
