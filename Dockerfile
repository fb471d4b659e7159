# One image for every part of Shunter. Build yours on it, with the programs and code that your tasks need.
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY broker_config broker_config
COPY executor executor
COPY worker worker
COPY shunter shunter
RUN python -m venv /opt/shunter && /opt/shunter/bin/pip install --no-cache-dir -c constraints.txt ".[api,postgres]"

FROM python:3.14-slim
# Git is for Dag bundles.
RUN apt-get update \
    && apt-get install -y --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home shunter \
    && install -d -o shunter -g shunter /var/lib/shunter
COPY --from=build /opt/shunter /opt/shunter
ENV PATH=/opt/shunter/bin:$PATH
ENV AIRFLOW_HOME=/var/lib/shunter
USER 10001
WORKDIR /home/shunter
ENTRYPOINT ["shunter"]
CMD ["worker"]
