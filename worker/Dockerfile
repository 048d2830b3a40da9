# Build from the repository root: docker build -f worker/Dockerfile --build-arg FLAVOR=gpu .
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS wheel
ARG PIP_CERT
WORKDIR /src
COPY constraints.txt .
RUN pip install --no-cache-dir -c constraints.txt hatchling && touch README.md
COPY pyproject.toml .
COPY api/xgbjob_api api/xgbjob_api
# Remote functions import xgbjob for load_run, which needs none of the client's dependencies.
COPY client/xgbjob client/xgbjob
COPY worker/xgbjob_worker worker/xgbjob_worker
RUN hatchling build -t wheel

FROM ${BASE_IMAGE}
ARG PIP_CERT
COPY constraints.txt worker/requirements/ /usr/share/xgbjob/
# The official images ship the standard library without bytecode, and a pod cannot write any.
RUN cd /usr/share/xgbjob && pip install --no-cache-dir -c constraints.txt -r base.txt \
 && python -m compileall -q -x 'site-packages|/tests?/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')" \
 && echo 'xgbjob:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd
# Only users' code has these on its path, since XGBoost and Arrow import them wherever they find them.
# They come last on it, so that what an image built on this one installs wins.
COPY worker/script-requirements.txt /usr/share/xgbjob/
ENV XGBJOB_PACKAGES=/usr/share/xgbjob/packages
RUN cd /usr/share/xgbjob && pip install --no-cache-dir --no-deps --no-compile -c constraints.txt -r script-requirements.txt -t packages \
 && find packages -type d -name tests -prune -exec rm -r {} + && python -m compileall -q packages \
 && echo "import sys; sys.path.sort(key='${XGBJOB_PACKAGES}'.__eq__)" \
    >"$(python -c 'import site; print(site.getsitepackages()[0])')/xgbjob-packages.pth"
# cpu, gpu, gpu-cuda12 or federated. Each file pins all that it adds to the layer above, so only GPUs get NCCL.
ARG FLAVOR=cpu
RUN cd /usr/share/xgbjob && pip install --no-cache-dir --no-deps -c constraints.txt -r "${FLAVOR}.txt"
# Relative locations start here, so that examples/flights.yaml runs on any cluster.
WORKDIR /opt/xgbjob
COPY examples/data/flights.csv.gz examples/data/README.md data/
COPY examples/data/libsvm data/libsvm
COPY --from=wheel /src/dist /usr/share/xgbjob/
RUN pip install --no-cache-dir --no-index --no-deps /usr/share/xgbjob/*.whl
# Nothing here uses BLAS, whose threads would cost start-up time on a node with many cores.
ENV PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1 JE_ARROW_MALLOC_CONF=background_thread:false
# Arrow's own allocator keeps memory that XGBoost could use once the rows are loaded.
ENV ARROW_DEFAULT_MEMORY_POOL=system
# GKE mounts the GPU driver here, and leaves it to the image to tell the loader.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-/usr/local/nvidia/lib64}
# For a user id that the cluster assigns, which has no entry in /etc/passwd.
ENV HOME=/tmp USER=xgbjob
USER 65532:65532
CMD ["xgbjob-worker"]
