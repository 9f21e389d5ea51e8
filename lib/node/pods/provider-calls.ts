import { LRUCache } from 'lru-cache';
import { errorFields, withFields } from '../../common/logger.js';
import { checkFeatures } from '../../common/reports.js';
import { withDeadline } from '../../common/time.js';
import { DEFAULT_FEATURES } from '../../pod-spec/admission.js';
import { ALL_FEATURES } from '../../pod-spec/features.js';
import {
  type Clientset,
  type Context,
  type Feature,
  findProviderError,
  hasCode,
  type Logger,
  type Owner,
  type Pod,
  type Provider,
  ProviderError,
} from '../../provider/index.js';
import type { EventRecorder } from '../kube/events.js';
import type { Telemetry } from '../telemetry.js';
import { OtherBackendError, UNNAMED_BACKEND } from './backends.js';

/** The same error of the same hook is logged at most this often. */
const LOG_AGAIN_MS = 600_000;
const BACKEND_ID = /^[!-~]{1,253}$/;

export interface ProviderCallsOptions {
  provider: Provider;
  client: Clientset;
  owner: Owner;
  events: EventRecorder;
  logger: Logger;
  telemetry: Telemetry;
  timeoutMs: number;
  /** Resolves once this process is sure that no other acts for the node. */
  mayAct(signal: AbortSignal): Promise<unknown>;
}

/** What a call is about: a pod or none, and the backend that it is meant for, if that is known. */
export interface CallSubject {
  pod?: Pod;
  backend?: string;
}

/** Code of a plugin that the node calls. */
type Hook = keyof Provider | 'amendPod';
type Work<T> = (ctx: Context) => Promise<T>;

export const notSupported = (method: string): Promise<never> =>
  Promise.reject(new ProviderError('NotSupported', `the provider has no ${method}`));

/** For `.catch`: a provider that says `NotSupported` is like one without the method. */
export function undefinedIfUnsupported(error: unknown): undefined {
  if (hasCode(error, 'NotSupported')) return undefined;
  throw error;
}

/** Gives each call to the provider its context and a deadline, and times, counts and logs the calls. */
export class ProviderCalls {
  readonly #options: ProviderCallsOptions;
  readonly #loggedAt = new LRUCache<string, number>({ max: 256 });
  #featureProblem: string | undefined;
  readonly provider: Provider;
  /** As last answered. */
  features: readonly Feature[] | undefined;
  /** As last answered. Undefined while the provider cannot tell, or may have been replaced. */
  backend: string | undefined;

  constructor(options: ProviderCallsOptions) {
    this.#options = options;
    this.provider = options.provider;
  }

  context(signal: AbortSignal, { pod, backend }: CallSubject): Context {
    const { owner, client, events, logger } = this.#options;
    const shared = { signal, owner, client, backend: backend === UNNAMED_BACKEND ? undefined : backend };
    if (!pod) return { ...shared, logger, event: (event) => events.onNode(event) };
    const { namespace, name, uid } = pod.metadata;
    const podLogger = withFields(logger, { pod: `${namespace}/${name}`, uid });
    return { ...shared, logger: podLogger, event: (event) => events.onPod(pod, event) };
  }

  async mayAct(signal: AbortSignal): Promise<void> {
    await this.#options.mayAct(signal);
  }

  /** Stops waiting at the deadline or the signal, even for a provider that ignores both. */
  call<T>(hook: Hook, signal: AbortSignal, subject: CallSubject, work: Work<T>): Promise<T> {
    return this.#timed(hook, signal, subject, work, this.#options.timeoutMs);
  }

  /** A call that changes something. It is made only by the process that acts, and only to the backend that is meant. */
  async act<T>(hook: Hook, signal: AbortSignal, { pod, backend }: CallSubject, work: Work<T>): Promise<T> {
    await this.mayAct(signal);
    const present = this.backend ?? (await this.readBackend(signal));
    if (backend !== undefined && backend !== present) {
      throw new OtherBackendError(`the call is meant for the backend ${backend}, not for ${present}`);
    }
    return this.call(hook, signal, { pod, backend: present }, work);
  }

  async readFeatures(signal: AbortSignal): Promise<readonly Feature[]> {
    const ask: Work<unknown> = async (ctx) => this.provider.features?.(ctx);
    const answer = await this.call('features', signal, {}, ask).catch(undefinedIfUnsupported);
    const { features, problem } = checkFeatures(answer ?? DEFAULT_FEATURES, ALL_FEATURES);
    if (problem !== undefined && problem !== this.#featureProblem) {
      this.#options.logger.error('the provider names a feature that does not exist', { problem });
      this.#options.events.onNode({ type: 'Warning', reason: 'InvalidFeature', message: problem });
    }
    this.#featureProblem = problem;
    this.features = features;
    return features;
  }

  async readBackend(signal: AbortSignal, timeoutMs = this.#options.timeoutMs): Promise<string> {
    const ask: Work<string> = async (ctx) => {
      const id: unknown = await (this.provider.backendId?.(ctx) ?? UNNAMED_BACKEND);
      if (typeof id === 'string' && BACKEND_ID.test(id)) return id;
      throw new Error("the provider's backendId is not valid: expected 1 to 253 ASCII characters and no space");
    };
    try {
      const id = await this.#timed('backendId', signal, {}, ask, timeoutMs).catch(undefinedIfUnsupported);
      this.backend = id ?? UNNAMED_BACKEND;
      return this.backend;
    } catch (error) {
      if (!signal.aborted) this.backend = undefined;
      throw error;
    }
  }

  /** Logs what a hook threw, with its stack and causes. A `ProviderError` is an answer, and is left to the caller. */
  logFailure(hook: Hook, error: unknown, pod?: Pod): void {
    if (findProviderError(error)) return;
    const fields = errorFields(error);
    const key = `${hook} ${fields.error}`;
    if (Date.now() - (this.#loggedAt.get(key) ?? 0) < LOG_AGAIN_MS) return;
    this.#loggedAt.set(key, Date.now());
    const about = pod && `${pod.metadata.namespace}/${pod.metadata.name}`;
    this.#options.logger.warn('a call to the provider failed', { method: hook, pod: about, ...fields });
  }

  async #timed<T>(hook: Hook, signal: AbortSignal, subject: CallSubject, work: Work<T>, ms: number): Promise<T> {
    const { telemetry } = this.#options;
    const began = performance.now();
    try {
      return await withDeadline(ms, signal, (deadline) => work(this.context(deadline, subject)));
    } catch (error) {
      if (signal.aborted) throw error;
      if (!findProviderError(error)) telemetry.providerFailed(hook);
      this.logFailure(hook, error, subject.pod);
      throw error;
    } finally {
      if (hook in this.provider) telemetry.providerCalled(hook, (performance.now() - began) / 1000);
    }
  }
}
