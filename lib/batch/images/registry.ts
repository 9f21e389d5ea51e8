import { z } from 'zod';
import { retry } from '../../common/retry.js';
import { pause } from '../../common/time.js';
import type { PullCredential } from '../../provider/index.js';
import { DIGEST, digestOf } from './digest.js';
import { DOCKER_HUB, type Reference } from './reference.js';
import { jsonOf, parseChallenges, refusalOf } from './replies.js';
import { LOOPBACK, PassingPullError, readDocument, type RegistryReply, type Transport } from './transport.js';

const ACCEPTED_TYPES = [
  'application/vnd.oci.image.index.v1+json',
  'application/vnd.docker.distribution.manifest.list.v2+json',
  'application/vnd.oci.image.manifest.v1+json',
  'application/vnd.docker.distribution.manifest.v2+json',
  '*/*',
].join(', ');
const RETRIES = 4;
/** A registry that asks for more patience than this is left to the pod's back-off, which shows the cause. */
const LONGEST_WAIT_MS = 20_000;

const tokenSchema = z.object({ token: z.string().nullish(), access_token: z.string().nullish() });

/** Repeats a transfer after a passing fault, no sooner than the registry asks. */
export function withRetries<T>(transfer: () => Promise<T>, signal: AbortSignal): Promise<T> {
  let waitedMs = 0;
  const onFailure = async (error: unknown): Promise<void> => {
    if (!(error instanceof PassingPullError)) throw error;
    waitedMs += error.waitMs;
    if (waitedMs > LONGEST_WAIT_MS) throw error;
    await pause(error.waitMs, signal);
  };
  return retry(transfer, { firstMs: 200, maxMs: 2000, retries: RETRIES, signal, onFailure });
}

/** One repository of a registry, read with one credential or with none. The credential is never stored. */
export class Repository {
  readonly #transport: Transport;
  readonly #url: URL;
  readonly #reference: Reference;
  readonly #basic: string | undefined;
  #authorization: string | undefined;

  constructor(transport: Transport, reference: Reference, credential: PullCredential | undefined, isInsecure: boolean) {
    const host = reference.registry === DOCKER_HUB ? 'registry-1.docker.io' : reference.registry;
    const scheme = isInsecure || LOOPBACK.test(host) ? 'http' : 'https';
    const pair = credential && Buffer.from(`${credential.username}:${credential.password}`);
    this.#transport = transport;
    this.#url = new URL(`${scheme}://${host}/v2/${reference.repository}/`);
    this.#reference = reference;
    this.#basic = pair && `Basic ${pair.toString('base64')}`;
  }

  /** The digest that the reference stands for now. Succeeding proves that the credential may read the image. */
  async resolve(signal: AbortSignal): Promise<string> {
    const { tag, digest } = this.#reference;
    const path = `manifests/${digest ?? tag}`;
    // Docker Hub does not count a HEAD against its pull limit. But not all serve it, and its refusals give no cause.
    const head = await this.#request('HEAD', path, signal).catch(() => undefined);
    head?.body.destroy();
    const named = digest ?? String(head?.headers['docker-content-digest']);
    if (head && DIGEST.test(named)) return named;
    const bytes = await this.#document(path, signal);
    return digest ?? digestOf(bytes);
  }

  async manifest(digest: string, signal: AbortSignal): Promise<Buffer> {
    const bytes = await this.#document(`manifests/${digest}`, signal);
    if (digestOf(bytes) !== digest) throw new Error(`the manifest does not match its digest ${digest}`);
    return bytes;
  }

  /** Asks for a blob from this byte on. A registry may send all of it instead, with the status 200. */
  blob(digest: string, from: number, signal: AbortSignal): Promise<RegistryReply> {
    return this.#request('GET', `blobs/${digest}`, signal, from > 0 ? { Range: `bytes=${from}-` } : {});
  }

  #document(path: string, signal: AbortSignal): Promise<Buffer> {
    return withRetries(async () => readDocument(await this.#request('GET', path, signal)), signal);
  }

  async #request(
    method: 'GET' | 'HEAD',
    path: string,
    signal: AbortSignal,
    more: Record<string, string> = {},
  ): Promise<RegistryReply> {
    const request = { method, url: new URL(path, this.#url), headers: { Accept: ACCEPTED_TYPES, ...more }, signal };
    let reply = await this.#transport.send({ ...request, authorization: this.#authorization });
    if (reply.status === 401) {
      reply.body.destroy();
      const { url, headers } = reply;
      // The credential is for this registry, and not for a host to which it redirects.
      const basic = url.origin === this.#url.origin ? this.#basic : undefined;
      const authorization = await this.#answer(headers['www-authenticate'] ?? '', url, basic, signal);
      if (url.origin === this.#url.origin) this.#authorization = authorization;
      reply = await this.#transport.send({ ...request, url, authorization });
    }
    if (reply.status === 200 || (reply.status === 206 && more.Range)) return reply;
    throw await refusalOf(reply, `${this.#reference.repository}/${path}`);
  }

  /** The Authorization header that meets the challenges that came from `url`. */
  async #answer(header: string, url: URL, basic: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    const { registry, repository } = this.#reference;
    const bearer = parseChallenges(header).get('bearer');
    if (!bearer) return basic;
    const named = bearer.get('realm');
    if (!named || !URL.canParse(named, url.href)) throw new Error('the registry names no token service');
    const realm = new URL(named, url);
    if (realm.protocol !== 'https:' && this.#url.protocol === 'https:') {
      throw new Error('the registry asks for a credential over plain HTTP');
    }
    realm.searchParams.set('service', bearer.get('service') ?? registry);
    const scopes = new Set([...(bearer.get('scope')?.split(' ') ?? []), `repository:${repository}:pull`]);
    for (const scope of scopes) if (scope) realm.searchParams.append('scope', scope);
    const reply = await this.#transport.send({ method: 'GET', url: realm, authorization: basic, signal });
    if (reply.status !== 200) throw await refusalOf(reply, repository);
    const granted = tokenSchema.safeParse(jsonOf(await readDocument(reply))).data;
    const token = granted?.access_token || granted?.token;
    if (!token) throw new Error("the registry's token service gave no token");
    return `Bearer ${token}`;
  }
}
