import { createHash } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { TLSSocket } from 'node:tls';
import type { V1SubjectAccessReview, V1TokenReview, V1UserInfo } from '@kubernetes/client-node';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { messageOf } from '../../common/logger.js';
import type { KubeClient } from '../kube/client.js';
import type { Logger } from '../../provider/index.js';
import { HttpError } from '../../common/http-error.js';
import { ReviewBudget } from './review-budget.js';

/** What a request needs on the Node: the verb, on any one of the subresources. */
export interface Right {
  verb: string;
  subresources: string[];
}

export type User = V1UserInfo & { username: string };

const CACHE_ENTRIES = 4096;
const TTL_MS = { goodToken: 120_000, badToken: 10_000, allowed: 300_000, denied: 30_000 };
const REVIEW_TIMEOUT_MS = 10_000;
const TOKEN_REVIEWS_AT_ONCE = 4;
const LONGEST_TOKEN = 16 * 1024;
const WARNING_GAP_MS = 60_000;

const digest = (text: string): string => createHash('sha256').update(text).digest('base64');

function certifiedUser(socket: TLSSocket): User | undefined {
  if (!socket.authorized) return undefined;
  // A resumed session counts as authorized even if it had no certificate, and a connection can outlive one.
  const { subject, valid_to: expiry } = socket.getPeerCertificate();
  if (typeof subject?.CN !== 'string' || !(Date.parse(expiry) > Date.now())) return undefined;
  return { username: subject.CN, groups: [subject.O ?? [], 'system:authenticated'].flat() };
}

/**
 * Asks the API server who a caller is and what they may do. Answers are cached and shared; a review that failed is not.
 */
export class Authorizer {
  readonly #client: KubeClient;
  readonly #node: string;
  readonly #logger: Logger;
  readonly #signal: AbortSignal;
  #quietUntil = 0;
  readonly #budget = new ReviewBudget();
  readonly #inTurn = pLimit(TOKEN_REVIEWS_AT_ONCE);
  /** Tokens that were once good. They are reviewed again outside the budget, so a flood does not shut out a scraper. */
  readonly #familiar = new LRUCache<string, true>({ max: CACHE_ENTRIES });

  readonly #users = new LRUCache<string, User | false, { token: string; address: string }>({
    max: CACHE_ENTRIES,
    ttl: TTL_MS.goodToken,
    fetchMethod: async (key, _stale, { context, options }) => {
      const user = await this.#reviewToken(key, context.token, context.address);
      if (!user) options.ttl = TTL_MS.badToken;
      return user;
    },
  });

  readonly #decisions = new LRUCache<string, boolean, object>({
    max: CACHE_ENTRIES,
    ttl: TTL_MS.allowed,
    fetchMethod: async (_key, _stale, { context: spec, options }) => {
      const { status } = await this.#review<V1SubjectAccessReview>(
        '/apis/authorization.k8s.io/v1/subjectaccessreviews',
        spec,
      );
      if (!status?.allowed) options.ttl = TTL_MS.denied;
      return status?.allowed === true;
    },
  });

  constructor(client: KubeClient, node: string, logger: Logger, signal: AbortSignal) {
    this.#client = client;
    this.#node = node;
    this.#logger = logger;
    this.#signal = signal;
  }

  /** Gives the caller, or throws the refusal. */
  async admit(request: IncomingMessage, { verb, subresources }: Right): Promise<User> {
    const socket = request.socket as TLSSocket;
    const user = certifiedUser(socket) ?? (await this.#bearer(request));
    if (!user) {
      this.#explainRefusal(socket);
      throw new HttpError(401, 'Unauthorized');
    }
    for (const subresource of subresources) {
      const resourceAttributes = { verb, version: 'v1', resource: 'nodes', subresource, name: this.#node };
      const spec = { user: user.username, uid: user.uid, groups: user.groups, extra: user.extra, resourceAttributes };
      if (await this.#decisions.fetch(digest(JSON.stringify(spec)), { context: spec })) return user;
    }
    throw new HttpError(
      403,
      `Forbidden (user=${user.username}, verb=${verb}, resource=nodes, subresource(s)=[${subresources.join(' ')}])`,
    );
  }

  /** The likeliest reason why kubectl logs fails on a new cluster, and one that only this side can see. */
  #explainRefusal(socket: TLSSocket): void {
    const issuer = socket.destroyed ? undefined : socket.getPeerCertificate().issuer;
    if (issuer === undefined || Date.now() < this.#quietUntil) return;
    this.#quietUntil = Date.now() + WARNING_GAP_MS;
    const fields = {
      issuer: issuer.CN,
      address: socket.remoteAddress,
      error: String(socket.authorizationError ?? 'it has expired, or names no user'),
    };
    this.#logger.warn(
      "Refused a client certificate; if it is the API server's, set server.clientCaFile to the CA that signed it",
      fields,
    );
  }

  async #bearer({ headers, socket }: IncomingMessage): Promise<User | false | undefined> {
    const token = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
    if (token === undefined || token.length > LONGEST_TOKEN) return false;
    return this.#users.fetch(digest(token), { context: { token, address: socket.remoteAddress ?? '' } });
  }

  async #reviewToken(key: string, token: string, address: string): Promise<User | false> {
    const refund = this.#familiar.has(key) ? () => undefined : this.#budget.take(address);
    if (refund === undefined)
      throw new HttpError(429, 'Too many unknown tokens; try again later', { 'Retry-After': '1' });
    const { status } = await this.#inTurn(() =>
      this.#review<V1TokenReview>('/apis/authentication.k8s.io/v1/tokenreviews', { token }),
    );
    if (!status?.authenticated || !status.user?.username) {
      this.#familiar.delete(key);
      return false;
    }
    refund();
    this.#familiar.set(key, true);
    return { ...status.user, username: status.user.username };
  }

  async #review<T>(path: string, spec: object): Promise<T> {
    try {
      return await this.#client.create<T>(
        path,
        { spec },
        { priority: 'finish', signal: this.#signal, timeoutMs: REVIEW_TIMEOUT_MS },
      );
    } catch (error) {
      if (!this.#signal.aborted) this.#logger.warn('Could not review a caller', { path, error: messageOf(error) });
      throw new HttpError(
        500,
        'Authorization error: the node could not ask the API server about this caller; its log says why',
      );
    }
  }
}
