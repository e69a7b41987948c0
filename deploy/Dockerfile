# From the repository's root: docker build -f deploy/Dockerfile -t loadbay .
# For SQL Server, add Microsoft's package msodbcsql18.
FROM python:3.11-slim
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[all]" && useradd --uid 1000 loadbay && install -d -o loadbay /project
USER loadbay
WORKDIR /project
ENV LOADBAY_LOG_FORMAT=json
EXPOSE 8000
ENTRYPOINT ["loadbay"]
CMD ["serve", "--host", "0.0.0.0", "--run"]
