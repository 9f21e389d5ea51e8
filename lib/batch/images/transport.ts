import { existsSync, readFileSync } from 'node:fs';
import { Agent as HttpAgent, type IncomingHttpHeaders } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import type { Readable } from 'node:stream';
import { rootCertificates } from 'node:tls';
import { getStreamAsBuffer } from 'get-stream';
import { messageOf } from '../../common/logger.js';
import { errnoOf } from '../../pod-dir/files.js';
import { AddressGuard } from './address-guard.js';

export const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/;
const IDLE_MS = 60_000;
const LARGEST_DOCUMENT = 4 * 2 ** 20;
const MOST_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const PASSING_FAULTS = ['ECONNRESET', 'ECONNABORTED', 'EPIPE', 'ETIMEDOUT', 'EAI_AGAIN'];
const SYSTEM_CA_FILES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
];

export interface RegistryRequest {
  method: 'GET' | 'HEAD';
  url: URL;
  headers?: Record<string, string>;
  /** Sent to the origin of `url` alone, and not to where that redirects. */
  authorization?: string;
  signal: AbortSignal;
}

export interface RegistryReply {
  /** Who answered, after any redirects. */
  url: URL;
  status: number;
  headers: IncomingHttpHeaders;
  body: Readable;
}

/** A failure that the same request may not meet again. */
export class PassingPullError extends Error {
  /** What the server asked for in `Retry-After`. */
  readonly waitMs: number;

  constructor(message: string, waitMs = 0) {
    super(message);
    this.waitMs = waitMs;
  }
}

/** Node ignores the system's authorities, which is where a site puts the one of its own registry. */
function authorities(): string[] {
  const files = [process.env.SSL_CERT_FILE, process.env.NODE_EXTRA_CA_CERTS, ...SYSTEM_CA_FILES];
  const own = files.flatMap((file) => (file && existsSync(file) ? readFileSync(file, 'utf8') : []));
  return [...rootCertificates, ...own];
}

/** The chunks of a body, which must neither stall nor grow past `limit`. */
export async function* chunksOf(body: Readable, limit: number): AsyncGenerator<Buffer> {
  const idle = setTimeout(() => body.destroy(new Error(`nothing came for ${IDLE_MS / 1000} s`)), IDLE_MS);
  let size = 0;
  try {
    for await (const chunk of body as AsyncIterable<Buffer>) {
      size += chunk.length;
      if (size > limit) break;
      idle.refresh();
      yield chunk;
    }
  } catch (error) {
    throw new PassingPullError(`the transfer broke off: ${messageOf(error)}`);
  } finally {
    clearTimeout(idle);
  }
  if (size > limit) throw new Error(`the registry sent more than the ${limit} bytes expected`);
}

export const readDocument = ({ body }: RegistryReply): Promise<Buffer> =>
  getStreamAsBuffer(chunksOf(body, LARGEST_DOCUMENT));

/** HTTP for registries. It follows redirects itself, so that every address passes the guard. */
export class Transport {
  readonly #guard: AddressGuard;
  #agents: { httpAgent: HttpAgent; httpsAgent: HttpsAgent } | undefined;

  constructor(guard = new AddressGuard()) {
    this.#guard = guard;
  }

  async send(request: RegistryRequest): Promise<RegistryReply> {
    let { url } = request;
    for (let redirects = 0; redirects <= MOST_REDIRECTS; redirects += 1) {
      const authorization = url.origin === request.url.origin ? request.authorization : undefined;
      const reply = await this.#sendOnce({ ...request, url, authorization });
      const { location } = reply.headers;
      if (!REDIRECTS.includes(reply.status) || !location || !URL.canParse(location, url.href)) return reply;
      reply.body.destroy();
      url = new URL(location, url);
    }
    throw new Error(`${request.url.origin} redirected more than ${MOST_REDIRECTS} times`);
  }

  async #sendOnce({ method, url, headers, authorization, signal }: RegistryRequest): Promise<RegistryReply> {
    if (!/^https?:$/.test(url.protocol)) throw new Error('the registry named an address that is not HTTP or HTTPS');
    this.#guard.check(url);
    const { default: axios } = await import('axios');
    const { lookup } = this.#guard;
    this.#agents ??= {
      httpAgent: new HttpAgent({ lookup }),
      httpsAgent: new HttpsAgent({ lookup, ca: authorities() }),
    };
    const response = await axios
      .request<Readable>({
        ...this.#agents,
        method,
        url: url.href,
        signal,
        proxy: LOOPBACK.test(url.host) ? false : undefined,
        headers: { ...headers, 'Accept-Encoding': 'identity', Authorization: authorization },
        responseType: 'stream',
        decompress: false,
        validateStatus: null,
        timeout: IDLE_MS,
        maxRedirects: 0,
      })
      .catch((error: unknown) => {
        // The error is not kept as a cause: it holds the request, and so the credential.
        const message = `cannot reach ${url.origin}: ${messageOf(error)}`;
        throw PASSING_FAULTS.includes(errnoOf(error) ?? '') ? new PassingPullError(message) : new Error(message);
      });
    return { url, status: response.status, headers: response.headers as IncomingHttpHeaders, body: response.data };
  }
}
