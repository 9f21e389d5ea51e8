import { LRUCache } from 'lru-cache';
import { untilAborted } from '../../common/time.js';
import type { Owner } from '../../provider/index.js';
import { checked } from '../input.js';
import { BATCH_METHODS, type BatchEnd } from '../methods.js';
import { type Batch, batchSchema, DEFAULT_HEARTBEAT_SECONDS, encodeError } from '../protocol.js';
import type { CallSite, CallDispatcher } from './dispatch.js';
import { requireOwner, type Visit } from './http.js';
import { BatchReply } from './reply.js';

const REMEMBERED_DELETIONS = 4096;

/** What the calls of one request share. */
interface BatchScope {
  owner: Owner;
  /** Tells this caller's ids and pods from any other's. */
  prefix: string;
  reply: BatchReply;
  unanswered: Set<AbortController>;
}

/** Runs the calls of each batch side by side, and answers each as soon as it ends. */
export class CallService {
  readonly #dispatcher: CallDispatcher;
  readonly #running = new Map<string, AbortController>();
  readonly #deletions = new LRUCache<string, number>({ max: REMEMBERED_DELETIONS });

  constructor(dispatcher: CallDispatcher) {
    this.#dispatcher = dispatcher;
  }

  async serve(visit: Visit): Promise<void> {
    const batch = checked(batchSchema, await visit.json(), 'the request');
    const owner = { node: batch.owner.node, cluster: batch.owner.cluster };
    requireOwner(visit.caller, owner);
    visit.signal.throwIfAborted();
    const prefix = `${batch.session}/${owner.node}/${owner.cluster}/`;
    for (const id of batch.cancel ?? []) this.#running.get(prefix + id)?.abort(new Error('the caller has cancelled'));
    const reply = new BatchReply(visit.response, batch.heartbeatSeconds ?? DEFAULT_HEARTBEAT_SECONDS);
    const scope: BatchScope = { owner, prefix, reply, unanswered: new Set() };
    visit.signal.addEventListener('abort', () => {
      for (const controller of scope.unanswered) controller.abort(visit.signal.reason);
    });
    // Taken out of the batch, so that one slow call does not keep the content of all the others in memory.
    await Promise.all(batch.calls.splice(0).map((call) => this.#answer(call, scope)));
    reply.end();
  }

  /** Ends when the call is cancelled, even if the provider ignores that. */
  async #answer(call: Batch['calls'][number], { owner, prefix, reply, unanswered }: BatchScope): Promise<void> {
    const { id } = call;
    const controller = new AbortController();
    const isOpen = (): boolean => unanswered.has(controller);
    const end: BatchEnd = {
      report: (report) => isOpen() && reply.report(id, report),
      noteDeletion: (uid) => this.#deletions.set(prefix + uid, id),
      isOvertaken: (uid) => (this.#deletions.get(prefix + uid) ?? id) > id,
    };
    const site: CallSite = {
      methods: BATCH_METHODS,
      end,
      owner,
      signal: controller.signal,
      event: (event) => isOpen() && reply.send({ id, event }),
    };
    unanswered.add(controller);
    this.#running.set(prefix + id, controller);
    try {
      reply.send({ id, result: await untilAborted(controller.signal, this.#dispatcher.dispatch(call, site)) });
    } catch (error) {
      reply.send({ id, error: encodeError(error) });
    } finally {
      unanswered.delete(controller);
      if (this.#running.get(prefix + id) === controller) this.#running.delete(prefix + id);
    }
  }
}
