import { createHash } from 'node:crypto';
import { createWriteStream, existsSync, readFileSync } from 'node:fs';
import { Agent } from 'node:https';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { rootCertificates } from 'node:tls';
import type { AxiosResponse } from 'axios';
import { messageOf } from '../../common/logger.js';
import type { PullCredential } from '../../provider/index.js';
import { DOCKER_HUB, type Reference } from './reference.js';

/** How a manifest names a blob or another manifest. */
export interface Descriptor {
  mediaType: string;
  digest: string;
  size: number;
}

const MANIFEST_TYPES = [
  'application/vnd.oci.image.index.v1+json',
  'application/vnd.docker.distribution.manifest.list.v2+json',
  'application/vnd.oci.image.manifest.v1+json',
  'application/vnd.docker.distribution.manifest.v2+json',
].join(', ');
export const DIGEST = /^sha256:[0-9a-f]{64}$/;
const LARGEST_DOCUMENT = 4 * 2 ** 20;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/;
const IDLE_MS = 60_000;
const SYSTEM_CA_FILES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
];

export const sha256 = (data: string | Uint8Array): string => createHash('sha256').update(data).digest('hex');

let agent: Agent | undefined;

/** Node ignores the system's authorities, which is where a site puts the one of its own registry. */
function trustingAgent(): Agent {
  const files = [process.env.SSL_CERT_FILE, process.env.NODE_EXTRA_CA_CERTS, ...SYSTEM_CA_FILES];
  agent ??= new Agent({
    ca: [...rootCertificates, ...files.flatMap((file) => (file && existsSync(file) ? readFileSync(file, 'utf8') : []))],
  });
  return agent;
}

/** The chunks of a body, which must neither stall nor grow past `limit`. */
async function* chunksOf(body: Readable, limit: number): AsyncGenerator<Buffer> {
  const idle = setTimeout(() => body.destroy(new Error(`the registry sent nothing for ${IDLE_MS / 1000} s`)), IDLE_MS);
  let size = 0;
  try {
    for await (const chunk of body as AsyncIterable<Buffer>) {
      size += chunk.length;
      if (size > limit) throw new Error(`the registry sent more than the ${limit} bytes expected`);
      idle.refresh();
      yield chunk;
    }
  } finally {
    clearTimeout(idle);
  }
}

async function readAll(response: AxiosResponse<Readable>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of chunksOf(response.data, LARGEST_DOCUMENT)) chunks.push(chunk);
  return Buffer.concat(chunks);
}

function refusal(status: number, what: string): Error {
  if (status === 401 || status === 403)
    return new Error(`access to ${what} was denied (${status}): the image does not exist, or needs imagePullSecrets`);
  if (status === 404) return new Error(`${what} was not found (404)`);
  return new Error(`the registry answered ${status} for ${what}`);
}

/** One repository of a registry, read with one login or with none. The login never leaves this process. */
export class Repository {
  readonly #url: string;
  readonly #reference: Reference;
  readonly #basic: string | undefined;
  #authorization: string | undefined;

  constructor(reference: Reference, login: PullCredential | undefined, isInsecure: boolean) {
    const host = reference.registry === DOCKER_HUB ? 'registry-1.docker.io' : reference.registry;
    this.#url = `${isInsecure || LOOPBACK.test(host) ? 'http' : 'https'}://${host}/v2/${reference.repository}`;
    this.#reference = reference;
    this.#basic = login && `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}`;
  }

  /** The digest that the reference stands for now. Succeeding proves that the login may read the image. */
  async resolve(signal: AbortSignal): Promise<string> {
    const { tag, digest } = this.#reference;
    // Docker Hub does not count a HEAD against its pull limit.
    const response = await this.#get('HEAD', `manifests/${digest ?? tag}`, signal);
    response.data.resume();
    const named = digest ?? String(response.headers['docker-content-digest']);
    return DIGEST.test(named)
      ? named
      : `sha256:${sha256(await readAll(await this.#get('GET', `manifests/${tag}`, signal)))}`;
  }

  async manifest(digest: string, signal: AbortSignal): Promise<Buffer> {
    const bytes = await readAll(await this.#get('GET', `manifests/${digest}`, signal));
    if (`sha256:${sha256(bytes)}` !== digest) throw new Error(`the manifest does not match its digest ${digest}`);
    return bytes;
  }

  async saveBlob(blob: Descriptor, file: string, onBytes: (count: number) => void, signal: AbortSignal): Promise<void> {
    const { data } = await this.#get('GET', `blobs/${blob.digest}`, signal);
    const hash = createHash('sha256');
    await pipeline(
      async function* () {
        for await (const chunk of chunksOf(data, blob.size)) {
          hash.update(chunk);
          onBytes(chunk.length);
          yield chunk;
        }
      },
      createWriteStream(file),
      { signal },
    ).finally(() => data.destroy());
    if (`sha256:${hash.digest('hex')}` !== blob.digest)
      throw new Error(`a layer does not match its digest ${blob.digest}`);
  }

  async #get(method: 'GET' | 'HEAD', path: string, signal: AbortSignal): Promise<AxiosResponse<Readable>> {
    const send = (): Promise<AxiosResponse<Readable>> =>
      this.#send(method, `${this.#url}/${path}`, this.#authorization, signal);
    let response = await send();
    if (response.status === 401) {
      response.data.destroy();
      this.#authorization = await this.#answer(String(response.headers['www-authenticate']), signal);
      response = await send();
    }
    if (response.status === 200) return response;
    response.data.destroy();
    throw refusal(response.status, `${this.#reference.repository}/${path}`);
  }

  /** The Authorization header that meets a challenge. */
  async #answer(challenge: string, signal: AbortSignal): Promise<string | undefined> {
    const field = (name: string): string | undefined => new RegExp(`\\b${name}="([^"]*)"`, 'i').exec(challenge)?.[1];
    if (!/^bearer /i.test(challenge)) return this.#basic;
    const realm = new URL(field('realm') ?? '', this.#url);
    if (realm.protocol !== 'https:' && this.#url.startsWith('https:'))
      throw new Error('the registry asks for a login over plain HTTP');
    realm.searchParams.set('service', field('service') ?? this.#reference.registry);
    realm.searchParams.set('scope', `repository:${this.#reference.repository}:pull`);
    const response = await this.#send('GET', realm.href, this.#basic, signal);
    const body = (await readAll(response)).toString();
    if (response.status !== 200) throw refusal(response.status, this.#reference.repository);
    // Not JSON.parse, whose errors quote the text.
    const token = /"(?:access_)?token"\s*:\s*"([^"]+)"/.exec(body)?.[1];
    if (token === undefined) throw new Error("the registry's login service gave no token");
    return `Bearer ${token.replaceAll('\\/', '/')}`;
  }

  async #send(
    method: string,
    url: string,
    authorization: string | undefined,
    signal: AbortSignal,
  ): Promise<AxiosResponse<Readable>> {
    const { default: axios } = await import('axios');
    const proxy = LOOPBACK.test(new URL(url).host) ? false : undefined;
    const outcome = await axios
      .request<Readable>({
        method,
        url,
        signal,
        proxy,
        headers: { Accept: MANIFEST_TYPES, 'Accept-Encoding': 'identity', Authorization: authorization },
        responseType: 'stream',
        decompress: false,
        validateStatus: null,
        timeout: IDLE_MS,
        maxRedirects: 5,
        httpsAgent: trustingAgent(),
      })
      .catch(messageOf);
    // The error itself holds the request, and so the login.
    if (typeof outcome === 'string') throw new Error(`cannot reach ${new URL(url).origin}: ${outcome}`);
    return outcome;
  }
}
