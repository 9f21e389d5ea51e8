import type { V1Pod } from '@kubernetes/client-node';
import { z } from 'zod';
import { functionOption, parseOptions } from '../../common/options.js';
import { retry } from '../../common/retry.js';
import { pause } from '../../common/time.js';
import { hasStatus, retryAfterMs } from '../kube/api-error.js';
import { clientOption, type KubeClient } from '../kube/client.js';
import { objectPath, readPod } from '../kube/objects.js';
import type { Priority } from '../kube/slots.js';
import type { Pod } from '../../provider/index.js';
import { requirePod } from './plain-pod.js';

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

const optionsSchema = z.strictObject({
  client: clientOption,
  retries: z.union([z.int().min(0), z.literal(Infinity)]).default(8),
  onRetry: functionOption<(error: Error) => void>().optional(),
});

const requestSchema = z.strictObject({
  audience: z.string().optional(),
  expirationSeconds: z.int().positive().default(DEFAULT_LIFETIME_SECONDS),
  signal: z.instanceof(AbortSignal).optional(),
  priority: z.custom<Priority>().optional(),
});

interface TokenReply {
  metadata?: { creationTimestamp?: string | null };
  status?: { token?: string; expirationTimestamp?: string };
}

function tokenOf({ metadata, status }: TokenReply): Token {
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
  readonly #options: z.output<typeof optionsSchema>;

  /** Throws on a wrong option. */
  constructor(options: TokenRequesterOptions) {
    this.#options = parseOptions(optionsSchema, options, 'TokenRequester');
  }

  /**
   * Gives a token of the pod's service account. It honours `Retry-After`, and retries a 403 or 404 while the pod
   * exists. Rejects with `PodGoneError` as soon as the pod is found deleted or replaced, with the signal's reason when
   * that aborts, and otherwise with the last failure.
   */
  async request(pod: Pod | V1Pod, request: TokenRequest = {}): Promise<Token> {
    requirePod(pod, 'TokenRequester.request');
    const settings = parseOptions(requestSchema, request, 'TokenRequester.request');
    const { retries, onRetry } = this.#options;
    const { signal } = settings;
    const mayPass = (error: unknown): boolean => !(error instanceof PodGoneError) && !hasStatus(error, 400, 422);
    return retry(() => this.#requestOnce(pod, settings), {
      retries,
      firstMs: 200,
      maxMs: 5000,
      signal,
      shouldRetry: mayPass,
      async onFailure(error, failures) {
        if (failures > retries || !mayPass(error)) return;
        onRetry?.(error as Error);
        await pause(retryAfterMs(error), signal);
      },
    });
  }

  async #requestOnce(pod: Pod, request: z.output<typeof requestSchema>): Promise<Token> {
    const { audience, expirationSeconds, signal, priority } = request;
    const { client } = this.#options;
    const { namespace, name, uid } = pod.metadata;
    const path = `${objectPath('serviceaccounts', namespace, pod.spec.serviceAccountName ?? 'default')}/token`;
    const spec = {
      audiences: audience ? [audience] : undefined,
      expirationSeconds,
      boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid },
    };
    try {
      return tokenOf(await client.create<TokenReply>(path, { spec }, { signal, priority }));
    } catch (error) {
      // Each of these may also mean a stale cache or a missing account; only the pod itself can tell.
      if (!hasStatus(error, 400, 403, 404, 409)) throw error;
      const present = await readPod(client, pod.spec.nodeName, namespace, name, { signal }).catch(() => pod);
      throw present?.metadata.uid === uid ? error : new PodGoneError(`the pod ${namespace}/${name} is gone`);
    }
  }
}
