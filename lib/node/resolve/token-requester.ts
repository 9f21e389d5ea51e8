import pRetry from 'p-retry';
import { pause } from '../../common/time.js';
import { hasStatus, retryAfterMs } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import { objectPath, readPod } from '../kube/objects.js';
import type { Priority } from '../kube/slots.js';
import type { Pod } from '../../provider/index.js';

const DEFAULT_LIFETIME_SECONDS = 3600;
const RENEW_AFTER_SHARE = 0.8;
const LONGEST_USE_MS = 24 * 3600 * 1000;
const RENEW_JITTER_MS = 10_000;

/** The settings of a `TokenRequester`. */
export interface TokenRequesterOptions {
  client: KubeClient;
  /** How often a failed request is repeated, after waits that double from 0.1 s to 5 s, with jitter. Default 8. */
  retries?: number;
  /** Hears of each failure that will be retried. */
  onRetry?: (error: Error) => void;
}

/** Which token to ask for. */
export interface TokenRequest {
  /** Default: the API server's own. */
  audience?: string;
  /** At least 600. Default 3600. */
  expirationSeconds?: number;
  signal?: AbortSignal;
  /** @internal */
  priority?: Priority;
}

/** A service account token that is valid only while its pod exists. */
export interface Token {
  /** Never empty. */
  token: string;
  /** As the API server reported it. */
  expiresAt: Date;
  /** When to replace it: just before 80% of its lifetime, or 24 hours. */
  renewAt: Date;
}

/** The pod was deleted, or replaced by another of its name, so nothing more should be done for it. */
export class PodGoneError extends Error {
  override readonly name = 'PodGoneError';
}

interface Reply {
  metadata?: { creationTimestamp?: string | null };
  status?: { token?: string; expirationTimestamp?: string };
}

function tokenOf({ metadata, status }: Reply): Token {
  const expiresAt = new Date(status?.expirationTimestamp ?? NaN);
  if (!status?.token) throw new Error('the API server returned an empty token');
  if (Number.isNaN(expiresAt.getTime())) throw new Error('the API server returned a token without an expiry');
  // Both ends by the server's clock, which may differ from ours.
  const lifetimeMs = expiresAt.getTime() - new Date(metadata?.creationTimestamp ?? Date.now()).getTime();
  const useMs = Math.min(lifetimeMs * RENEW_AFTER_SHARE, LONGEST_USE_MS);
  return {
    token: status.token,
    expiresAt,
    renewAt: new Date(Date.now() + useMs - Math.random() * Math.min(RENEW_JITTER_MS, useMs / 10)),
  };
}

/** Requests tokens that are bound to a pod, as a kubelet does. */
export class TokenRequester {
  readonly #options: TokenRequesterOptions;

  constructor(options: TokenRequesterOptions) {
    this.#options = options;
  }

  /**
   * Gives a token of the pod's service account. It honours `Retry-After`, and retries a 403 or 404 while the pod exists.
   * Rejects with `PodGoneError` as soon as the pod is found deleted or replaced, with the signal's reason when that aborts,
   * and otherwise with the last failure.
   */
  request(pod: Pod, request: TokenRequest = {}): Promise<Token> {
    const { retries = 8, onRetry } = this.#options;
    const { signal } = request;
    return pRetry(() => this.#requestOnce(pod, request), {
      retries,
      minTimeout: 100,
      maxTimeout: 5000,
      randomize: true,
      signal,
      shouldRetry: async ({ error, retriesLeft }) => {
        if (retriesLeft === 0 || signal?.aborted || error instanceof PodGoneError || hasStatus(error, 400, 422))
          return false;
        onRetry?.(error);
        await pause(retryAfterMs(error), signal);
        return true;
      },
    });
  }

  async #requestOnce(
    pod: Pod,
    { audience, expirationSeconds = DEFAULT_LIFETIME_SECONDS, signal, priority }: TokenRequest,
  ): Promise<Token> {
    const { client } = this.#options;
    const { namespace, name, uid } = pod.metadata;
    const path = `${objectPath('serviceaccounts', namespace, pod.spec.serviceAccountName ?? 'default')}/token`;
    const spec = {
      audiences: audience ? [audience] : undefined,
      expirationSeconds,
      boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid },
    };
    try {
      return tokenOf(await client.create<Reply>(path, { spec }, { signal, priority }));
    } catch (error) {
      // Each of these may also mean a stale cache or a missing account; only the pod itself can tell.
      if (!hasStatus(error, 400, 403, 404, 409)) throw error;
      const present = await readPod(client, pod.spec.nodeName, namespace, name, { signal }).catch(() => pod);
      throw present?.metadata.uid === uid ? error : new PodGoneError(`the pod ${namespace}/${name} is gone`);
    }
  }
}
