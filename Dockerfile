FROM python:3.11-slim

COPY requirements-s3.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements-s3.txt
COPY . /tmp/manyroom
RUN pip install --no-cache-dir --no-deps /tmp/manyroom && rm -r /tmp/manyroom

RUN useradd --create-home --uid 10001 manyroom && install -d -o manyroom /data /data/files
USER manyroom
ENV MANYROOM_DATA_DIR=/data
EXPOSE 8000
ENTRYPOINT ["manyroom"]
CMD ["web", "--host", "0.0.0.0"]
