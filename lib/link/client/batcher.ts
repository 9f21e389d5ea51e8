import { randomUUID } from 'node:crypto';
import type { Context, Owner, PodReport } from '../../provider/index.js';
import { type CallMethod, decodeError, type Line, MAX_CALLS_PER_BATCH } from '../protocol.js';
import { type Connection, Refused } from './connection.js';
import { exchange } from './exchange.js';
import { Pacer } from './pacer.js';

/** Well under the 1 MiB that proxies often allow. A longer call travels alone. */
const BATCH_LENGTH = 512 * 1024;
/** Bounds the sockets. Past it, calls wait for a request to end. */
const MAX_REQUESTS = 512;

interface Call {
  id: number;
  json: string;
  ctx: Context;
  onReport: ((report: PodReport) => void) | undefined;
  /** Whether it must have a request to itself. */
  isSolo: boolean;
  request?: Request;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

interface Request {
  unanswered: Map<number, Call>;
  controller: AbortController;
}

const isSame = (one: Owner, other: Owner): boolean => one.node === other.node && one.cluster === other.cluster;

/** Lets calls made at the same moment share a request. Each is answered, and can be cancelled, on its own. */
export class Batcher {
  readonly #connection: Connection;
  readonly #heartbeatSeconds: number;
  readonly #onBreak: () => void;
  readonly #session = randomUUID();
  readonly #waiting = new Set<Call>();
  /** Abandoned calls whose request goes on for the sake of others. */
  readonly #cancelled = new Set<Call>();
  readonly #requests = new Set<Request>();
  readonly #pacer = new Pacer(() => this.#flush());
  #lastId = 0;

  constructor(connection: Connection, heartbeatSeconds: number, onBreak: () => void) {
    this.#connection = connection;
    this.#heartbeatSeconds = heartbeatSeconds;
    this.#onBreak = onBreak;
  }

  call(method: CallMethod, params: object, ctx: Context, onReport?: Call['onReport']): Promise<unknown> {
    let onAbort: () => void;
    return new Promise((resolve, reject) => {
      ctx.signal.throwIfAborted();
      const id = (this.#lastId += 1);
      const call: Call = {
        id,
        json: JSON.stringify({ id, method, params }),
        ctx,
        onReport,
        isSolo: onReport !== undefined,
        resolve,
        reject,
      };
      onAbort = () => this.#abandon(call);
      ctx.signal.addEventListener('abort', onAbort);
      this.#waiting.add(call);
      this.#pacer.schedule();
    }).finally(() => onAbort && ctx.signal.removeEventListener('abort', onAbort));
  }

  close(reason: Error): void {
    this.#pacer.stop();
    for (const call of this.#waiting) call.reject(reason);
    this.#waiting.clear();
    this.#cancelled.clear();
    for (const { controller } of this.#requests) controller.abort(reason);
  }

  #abandon(call: Call): void {
    const { request } = call;
    call.reject(call.ctx.signal.reason);
    if (this.#waiting.delete(call) || !request?.unanswered.delete(call.id)) return;
    if (request.unanswered.size === 0) return request.controller.abort();
    this.#cancelled.add(call);
    this.#pacer.schedule();
  }

  #flush(): void {
    while (this.#requests.size < MAX_REQUESTS) {
      const [first] = this.#waiting.size > 0 ? this.#waiting : this.#cancelled;
      if (!first) return;
      const { owner } = first.ctx;
      const cancel = [...this.#cancelled].filter(
        (call) => isSame(call.ctx.owner, owner) && this.#cancelled.delete(call),
      );
      void this.#post(
        owner,
        this.#take(owner),
        cancel.map(({ id }) => id),
      );
    }
  }

  #take(owner: Owner): Call[] {
    const calls: Call[] = [];
    let length = 0;
    for (const call of this.#waiting) {
      if (!isSame(call.ctx.owner, owner)) continue;
      length += call.json.length;
      if (calls.length > 0 && (call.isSolo || length > BATCH_LENGTH)) break;
      this.#waiting.delete(call);
      if (calls.push(call) === MAX_CALLS_PER_BATCH || call.isSolo) break;
    }
    return calls;
  }

  async #post(owner: Owner, calls: Call[], cancel: number[]): Promise<void> {
    const connection = this.#connection;
    const session = this.#session;
    const heartbeatSeconds = this.#heartbeatSeconds;
    const request: Request = {
      unanswered: new Map(calls.map((call) => [call.id, call])),
      controller: new AbortController(),
    };
    const { unanswered, controller } = request;
    const head = JSON.stringify({ owner, session, heartbeatSeconds, cancel }).slice(0, -1);
    const body = Buffer.from(`${head},"calls":[${calls.map(({ json }) => json).join()}]}`);
    const onAccepted = this.#pacer.sent(calls.length);
    for (const call of calls) call.request = request;
    this.#requests.add(request);
    try {
      await exchange(connection, {
        body,
        heartbeatSeconds,
        controller,
        onAccepted,
        onLine: (line) => deliver(line, unanswered),
      });
      if (unanswered.size > 0) throw new Error(`${connection.peer} ended its reply without an answer`);
    } catch (error) {
      if (unanswered.size > 0) this.#onBreak();
      const mustSplit = error instanceof Refused && error.status === 413 && calls.length > 1;
      for (const call of unanswered.values()) {
        if (mustSplit) this.#waiting.add(Object.assign(call, { isSolo: true }));
        else call.reject(error);
      }
    } finally {
      onAccepted();
      this.#requests.delete(request);
      if (this.#waiting.size + this.#cancelled.size > 0) this.#pacer.schedule();
    }
  }
}

function deliver({ id, event, report, result, error }: Line, unanswered: Map<number, Call>): void {
  const call = unanswered.get(id);
  if (event) call?.ctx.event(event);
  if (report) call?.onReport?.(report);
  if (error === undefined && result === undefined) return;
  unanswered.delete(id);
  if (error) call?.reject(decodeError(error));
  else call?.resolve(result);
}
