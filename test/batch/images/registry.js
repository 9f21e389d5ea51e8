import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { Workspace } from '#lib/testing/host/workspace.js';
import { findTool, testImages } from '../../support/index.js';

export const LOGIN = { username: 'alice', password: 'open sesame' };
const HTPASSWD = 'alice:$2b$04$abcdefghijklmnopqrstuu/LVz6MZlItEy42I2juLihZ66HnQx/cy\n';
const BASIC = `Basic ${Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString('base64')}`;

const OCI = ['manifest.v1+json', 'config.v1+json', 'layer.v1.tar+gzip', 'index.v1+json'].map(
  (type) => `application/vnd.oci.image.${type}`,
);
const DOCKER = ['distribution.manifest.v2+json', 'container.image.v1+json', 'image.rootfs.diff.tar.gzip'].map(
  (type) => `application/vnd.docker.${type}`,
);

const digestOf = (bytes) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

async function startDaemon(workspace, name, more) {
  const host = `127.0.0.1:${await workspace.port()}`;
  const config = {
    version: '0.1',
    storage: { filesystem: { rootdirectory: join(workspace.dir, 'data') } },
    http: { addr: host },
    ...more,
  };
  const file = await workspace.write(`${name}.yml`, JSON.stringify(config).replace('"0.1"', '0.1'));
  await workspace
    .start(name, await findTool('docker-registry'), ['serve', file])
    .until(() => fetch(`http://${host}/v2/`, { method: 'HEAD' }));
  return host;
}

/** Stands before a registry: notes requests, lets a test meddle by repository, and asks a token for `token/*`. */
async function startFront(target, requests, meddlers) {
  const server = createServer(async (req, res) => {
    const { host, authorization } = req.headers;
    requests.push(`${req.method} ${req.url}`);
    if (req.url.startsWith('/login'))
      return res.writeHead(authorization === BASIC ? 200 : 401).end('{"token":"granted"}');
    if (req.url.startsWith('/v2/token/') && authorization !== 'Bearer granted') {
      return res.writeHead(401, { 'www-authenticate': `Bearer realm="http://${host}/login",service="front"` }).end();
    }
    if (req.url.includes('/blobs/')) await meddlers.get(req.url.split('/')[2])?.(res);
    if (res.writableEnded || res.destroyed) return;
    request(`http://${target}${req.url}`, { method: req.method, headers: req.headers, agent: false }, (reply) => {
      reply.pipe(res.writeHead(reply.statusCode, reply.headers));
    })
      .on('error', () => res.destroy())
      .end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return server;
}

/** Debian's docker-registry on loopback, twice over one store: `host` is open, and `privateHost` needs `LOGIN`. */
export async function startRegistry() {
  const workspace = await Workspace.open('registry');
  const auth = { htpasswd: { realm: 'test', path: await workspace.write('htpasswd', HTPASSWD) } };
  const [direct, privateHost] = await Promise.all([
    startDaemon(workspace, 'open'),
    startDaemon(workspace, 'private', { auth }),
  ]);
  const [requests, meddlers] = [[], new Map()];
  const front = await startFront(direct, requests, meddlers);
  const { archive } = (await testImages()).busybox;
  const [layer, baseConfig] = ['layer.tar', 'config.json'].map((name) =>
    execFileSync('tar', ['-xOf', archive, name], { maxBuffer: 2 ** 26 }),
  );
  const packedLayer = gzipSync(layer, { level: 1 });

  async function send(method, url, body, type = 'application/octet-stream') {
    const reply = await fetch(new URL(url, `http://${direct}`), { method, body, headers: { 'content-type': type } });
    const text = await reply.text();
    if (!reply.ok) throw new Error(`${method} ${url}: ${text}`);
    return reply.headers.get('location');
  }
  async function pushBlob(name, mediaType, bytes) {
    await send('PUT', `${await send('POST', `/v2/${name}/blobs/uploads/`)}&digest=${digestOf(bytes)}`, bytes);
    return { mediaType, digest: digestOf(bytes), size: bytes.length };
  }
  async function pushManifest(name, tag, mediaType, content) {
    const bytes = Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType, ...content }));
    await send('PUT', `/v2/${name}/manifests/${tag}`, bytes, mediaType);
    return { mediaType, digest: digestOf(bytes), size: bytes.length };
  }

  return {
    host: `127.0.0.1:${front.address().port}`,
    privateHost,
    meddlers,
    requestsFor: (name, kind) => requests.filter((line) => line.includes(`/v2/${name}/${kind}/`)),
    /** Pushes busybox as `name:tag`, with a default command that prints `says`. */
    async push(name, { tag = '1', says = name, docker = false } = {}) {
      const [manifestType, configType, layerType] = docker ? DOCKER : OCI;
      const config = {
        Entrypoint: ['sh', '-c'],
        Cmd: ['echo "$SAYS in $PWD"'],
        Env: ['PATH=/bin', `SAYS=${says}`],
        WorkingDir: '/etc',
      };
      return pushManifest(name, tag, manifestType, {
        config: await pushBlob(name, configType, Buffer.from(JSON.stringify({ ...JSON.parse(baseConfig), config }))),
        layers: [await pushBlob(name, layerType, packedLayer)],
      });
    },
    pushIndex(name, tag, byArchitecture) {
      const manifests = Object.entries(byArchitecture).map(([architecture, image]) => ({
        ...image,
        platform: { os: 'linux', architecture },
      }));
      return pushManifest(name, tag, OCI[3], { manifests });
    },
    async pushSif(name, bytes) {
      return pushManifest(name, '1', OCI[0], {
        config: await pushBlob(name, 'application/vnd.sylabs.sif.config.v1+json', Buffer.from('{}')),
        layers: [await pushBlob(name, 'application/vnd.sylabs.sif.layer.v1.sif', bytes)],
      });
    },
    async stop() {
      front.close().closeAllConnections();
      await workspace.close();
    },
  };
}
