import { messageOf } from '../../common/logger.js';
import type { TokenProjection } from '../../pod-spec/volumes.js';
import type { Pod } from '../../provider/index.js';
import { PodGoneError, type Token, type TokenRequest, type TokenRequester } from './token-requester.js';

/** The tokens of one pod, each kept until it is due. */
export class PodTokens {
  readonly #requester: TokenRequester;
  readonly #tokens = new Map<string, Token>();

  constructor(requester: TokenRequester) {
    this.#requester = requester;
  }

  /** When the first token is due; Infinity if there is none. */
  get renewAt(): number {
    return Math.min(...[...this.#tokens.values()].map(({ renewAt }) => renewAt.getTime()));
  }

  /** If a renewal fails, the old token goes on being served while it is valid, and `onStale` hears why. */
  async get(
    pod: Pod,
    projection: TokenProjection,
    call: TokenRequest,
    onStale: (message: string) => void,
  ): Promise<Token> {
    const { audience, expirationSeconds } = projection;
    const key = `${expirationSeconds} ${audience ?? ''}`;
    const old = this.#tokens.get(key);
    if (old && Date.now() < old.renewAt.getTime()) return old;
    try {
      const token = await this.#requester.request(pod, { ...call, audience, expirationSeconds });
      this.#tokens.set(key, token);
      return token;
    } catch (error) {
      if (error instanceof PodGoneError || call.signal?.aborted) throw error;
      if (!old) throw new Error(`failed to fetch token: ${messageOf(error)}`, { cause: error });
      if (Date.now() >= old.expiresAt.getTime())
        throw new Error(`token expired and refresh failed: ${messageOf(error)}`, { cause: error });
      const expiry = old.expiresAt.toISOString();
      onStale(`could not renew the token "${projection.path}", which is valid until ${expiry}: ${messageOf(error)}`);
      return old;
    }
  }
}
