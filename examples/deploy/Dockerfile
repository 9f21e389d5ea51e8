# The image of the node. From the root of a checkout:
#   docker build -f examples/deploy/Dockerfile -t REGISTRY/podferry:0.2.0 .
FROM node:24-bookworm-slim AS build
WORKDIR /opt/podferry
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json LICENSE ./
COPY .ci .ci
COPY lib lib
COPY examples examples
RUN npm run build && npm prune --omit=dev --ignore-scripts && chmod +x dist/lib/cli/main.js

FROM node:24-bookworm-slim
# For a node that starts its executor over SSH.
RUN apt-get update && apt-get install --yes --no-install-recommends openssh-client && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/podferry /opt/podferry
RUN ln -s /opt/podferry/dist/lib/cli/main.js /usr/local/bin/podferry
USER 1000:1000
ENTRYPOINT ["podferry"]
CMD ["--help"]
