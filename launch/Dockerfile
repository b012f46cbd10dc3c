# The program and nothing else: .dockerignore admits no scans, runs or weights. From the checkout:
#   docker build --platform=linux/amd64 --file=launch/Dockerfile --tag=IMAGE .
FROM python:3.12-slim

# tpu, or cuda,gcs for GPUs, or gcs for a CPU.
ARG EXTRAS=tpu

RUN --mount=target=/source pip install --no-cache-dir "/source[${EXTRAS}]"

ENV PYTHONUNBUFFERED=1
WORKDIR /work
ENTRYPOINT ["python", "-m", "tomo_jax.main"]
CMD ["--help"]
