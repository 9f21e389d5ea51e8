import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';
import { digestOf } from '#lib/batch/images/digest.js';
import { ImageSource } from '#lib/batch/images/image-source.js';
import { tempDir, testImages } from '../../support/index.js';

const OCI = 'application/vnd.oci.image';
const ZSTD_BLOCK = 2 ** 17;

/** A layer's archive. Each value is a file's content, or the fields of its header. */
export function tarOf(members) {
  const archive = pack();
  for (const [name, member] of Object.entries(members)) {
    const isContent = typeof member === 'string' || Buffer.isBuffer(member);
    const { content = '', ...header } = isContent ? { content: member } : member;
    archive.entry({ name, ...header }, content);
  }
  archive.finalize();
  return buffer(archive);
}

export const linkTo = (linkname) => ({ type: 'symlink', linkname });

export async function busyboxTar() {
  const { archive } = (await testImages()).busybox;
  return execFileSync('tar', ['-xOf', archive, 'layer.tar'], { maxBuffer: 2 ** 26 });
}

/** One zstd frame of stored blocks, which needs no compressor. */
export function zstd(bytes) {
  const parts = [Buffer.from('28b52ffd0038', 'hex')];
  for (let at = 0; at < bytes.length; at += ZSTD_BLOCK) {
    const block = bytes.subarray(at, at + ZSTD_BLOCK);
    const isLast = at + ZSTD_BLOCK >= bytes.length;
    const header = Buffer.alloc(3);
    header.writeUIntLE(block.length * 8 + Number(isLast), 0, 3);
    parts.push(header, block);
  }
  return Buffer.concat(parts);
}

/** A registry of the test's own, which can serve what a real one would refuse to store. */
class StubRegistry {
  /** Each as `{ method, url, headers }`. */
  requests = [];
  /** Sees each request first, with the blob that it asks for, and gives a true value if it has answered. */
  quirk = () => false;
  #blobs = new Map();
  #tags = new Map();
  #server = createServer((request, reply) => this.#answer(request, reply));

  async listen(address) {
    await once(this.#server.listen(0, address), 'listening');
    this.host = `${address}:${this.#server.address().port}`;
    return this;
  }

  close() {
    this.#server.close().closeAllConnections();
  }

  add(mediaType, content) {
    const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
    const descriptor = { mediaType, digest: digestOf(bytes), size: bytes.length };
    this.#blobs.set(descriptor.digest, { ...descriptor, bytes });
    return descriptor;
  }

  layer(tar) {
    return this.add(`${OCI}.layer.v1.tar+gzip`, gzipSync(tar, { level: 1 }));
  }

  image(layers, config = {}, platform = { os: 'linux', architecture: 'amd64' }) {
    const described = this.add(`${OCI}.config.v1+json`, { ...platform, config });
    return this.add(`${OCI}.manifest.v1+json`, { schemaVersion: 2, config: described, layers });
  }

  index(manifests) {
    return this.add(`${OCI}.index.v1+json`, { schemaVersion: 2, manifests });
  }

  /** Gives the name by which a pod gets that image or index. */
  tag({ digest }, repository = 'app') {
    this.#tags.set(`/v2/${repository}/manifests/1`, digest);
    return `${this.host}/${repository}:1`;
  }

  /** Serves an image of one layer with these members. */
  async serve(members = { file: 'content' }, repository = undefined) {
    return this.tag(this.image([this.layer(await tarOf(members))]), repository);
  }

  requestsFor({ digest }) {
    return this.requests.filter(({ url }) => url.endsWith(digest));
  }

  #answer(request, reply) {
    const { method, url, headers } = request;
    const blob = this.#blobs.get(this.#tags.get(url) ?? url.split('/').pop());
    this.requests.push({ method, url, headers });
    if (this.quirk(request, reply, blob)) return;
    if (!blob) return reply.writeHead(404).end();
    const from = Number(/^bytes=(\d+)-$/.exec(headers.range)?.[1] ?? 0);
    const range = from > 0 && { 'content-range': `bytes ${from}-${blob.size - 1}/${blob.size}` };
    const described = { 'content-length': blob.size - from, 'docker-content-digest': blob.digest, ...range };
    reply.writeHead(range ? 206 : 200, described).end(blob.bytes.subarray(from));
  }
}

/** A test's body that gets a new registry. */
export const withStubRegistry =
  (work, address = '127.0.0.1') =>
  async () => {
    const registry = await new StubRegistry().listen(address);
    try {
      await work(registry);
    } finally {
      registry.close();
    }
  };

/** Stands for Apptainer where conversion is not what is tested: it unpacks the layout's one layer. */
export function unpackOnly(args, folder) {
  const script = `layer=$(grep -L '^{' layout/blobs/sha256/*)
    if [ "$1" = --sandbox ]; then mkdir image && tar -xf $layer -C image; else cp $layer image; fi`;
  execFileSync('sh', ['-c', script, 'sh', args[2]], { cwd: folder });
}

/** An image source with a new cache. `get` asks for an image as one pod would. */
export function openSource(options = {}, cache = join(tempDir(), 'images')) {
  const defaults = { format: 'directory', architecture: 'amd64', convert: unpackOnly };
  const source = new ImageSource(cache, { ...defaults, ...options });
  const holder = join(tempDir(), 'holder');
  mkdirSync(cache, { recursive: true });
  writeFileSync(holder, '');
  const warnings = [];
  const request = { policy: 'IfNotPresent', credentials: [], prefix: '', holder, progress() {} };
  const get = (name, more) =>
    source.get(name, { ...request, signal: AbortSignal.timeout(120_000), warn: (one) => warnings.push(one), ...more });
  return { source, cache, holder, warnings, get };
}

/** The message of the error that the work must end in. */
export const failureOf = (work) =>
  work.then(
    () => Promise.reject(new Error('it did not fail')),
    (error) => error.message,
  );
