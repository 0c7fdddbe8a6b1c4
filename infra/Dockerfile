# draftset, Prefect and ssh, for compose.yaml. The build's context is the repository.
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/draftset
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY blocks blocks
COPY infra infra
RUN pip install --no-cache-dir .

WORKDIR /
