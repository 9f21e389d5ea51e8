import { LRUCache } from 'lru-cache';
import type { Context, Logger, PodReport, Provider } from '../../provider/index.js';
import { checked } from '../input.js';
import {
  type Batch,
  batchSchema,
  type CallMethod,
  decodeVolume,
  DEFAULT_HEARTBEAT_SECONDS,
  encodeError,
} from '../protocol.js';
import { dispatch, type Handlers } from './dispatch.js';
import { requireOwner, type Visit } from './http.js';
import { Reply } from './reply.js';

const REMEMBERED_DELETIONS = 4096;

interface Extra {
  report: (report: PodReport) => void;
  noteDeletion: (uid: string) => void;
  /** Whether a deletion that was asked for after this call has arrived before it, on another connection. */
  isOvertaken: (uid: string) => boolean;
}

const HANDLERS: Handlers<CallMethod, Extra> = {
  async createPod(provider, { pod }, ctx, { isOvertaken }) {
    if (isOvertaken(pod.uid)) throw new Error('the pod has been deleted');
    await provider.createPod({ ...pod, volumes: pod.volumes.map(decodeVolume) }, ctx);
  },
  deletePod(provider, { pod }, ctx, { noteDeletion }) {
    noteDeletion(pod.uid);
    return provider.deletePod(pod, ctx);
  },
  listPods: (provider, { handedOver }, ctx) => provider.listPods({ ...ctx, handedOver: handedOver }),
  features: (provider, _params, ctx) => provider.features(ctx),
  stopPod: (provider, { pod, graceSeconds }, ctx) => provider.stopPod(pod, graceSeconds, ctx),
  updatePod: (provider, { pod, update }, ctx) =>
    provider.updatePod(pod, { ...update, volumes: update.volumes.map(decodeVolume) }, ctx),
  watchPods: (provider, _params, ctx, { report }) => provider.watchPods(report, ctx),
  nodeStatus: (provider, _params, ctx) => provider.nodeStatus(ctx),
  stats: (provider, _params, ctx) => provider.stats(ctx),
};

/** Runs the calls of each batch side by side, and answers each as soon as it ends. */
export class CallService {
  readonly #provider: Provider;
  readonly #logger: Logger;
  readonly #running = new Map<string, AbortController>();
  readonly #deletions = new LRUCache<string, number>({ max: REMEMBERED_DELETIONS });

  constructor(provider: Provider, logger: Logger) {
    this.#provider = provider;
    this.#logger = logger;
  }

  async serve(visit: Visit): Promise<void> {
    const {
      calls,
      cancel = [],
      owner: { node, cluster },
      session,
      heartbeatSeconds,
    } = checked(batchSchema, await visit.json(), 'the request');
    const owner = { node, cluster };
    requireOwner(visit.caller, owner);
    visit.signal.throwIfAborted();
    const scope = `${session}/${node}/${cluster}/`;
    for (const id of cancel) this.#running.get(scope + id)?.abort(new Error('the caller has cancelled'));
    const reply = new Reply(visit.response, heartbeatSeconds ?? DEFAULT_HEARTBEAT_SECONDS);
    const unanswered = new Set<AbortController>();
    visit.signal.addEventListener('abort', () =>
      unanswered.forEach((controller) => controller.abort(visit.signal.reason)),
    );
    await Promise.all(
      calls.splice(0).map(async (call) => {
        const controller = new AbortController();
        const key = scope + call.id;
        unanswered.add(controller);
        this.#running.set(key, controller);
        await this.#answer(call, scope, reply, { owner, signal: controller.signal });
        unanswered.delete(controller);
        if (this.#running.get(key) === controller) this.#running.delete(key);
      }),
    );
    reply.end();
  }

  /** Ends when the call is cancelled, even if the provider ignores that. */
  #answer(
    call: Batch['calls'][number],
    scope: string,
    reply: Reply,
    base: Pick<Context, 'owner' | 'signal'>,
  ): Promise<void> {
    const { id } = call;
    let isOpen = true;
    const ctx: Context = { ...base, logger: this.#logger, event: (event) => isOpen && reply.send({ id, event }) };
    const extra: Extra = {
      report: (report) => isOpen && reply.report(id, report),
      noteDeletion: (uid) => this.#deletions.set(scope + uid, id),
      isOvertaken: (uid) => (this.#deletions.get(scope + uid) ?? id) > id,
    };
    return new Promise((resolve, reject) => {
      base.signal.addEventListener('abort', () => reject(base.signal.reason as Error));
      dispatch(HANDLERS, this.#provider, call, ctx, extra).then(resolve, reject);
    })
      .then((result) => reply.send({ id, result }))
      .catch((error: unknown) => reply.send({ id, error: encodeError(error) }))
      .finally(() => (isOpen = false));
  }
}
