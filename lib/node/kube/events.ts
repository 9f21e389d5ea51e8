import { LRUCache } from 'lru-cache';
import { messageOf } from '../../common/logger.js';
import { Alarm, backoffMs, pause, wholeSeconds } from '../../common/time.js';
import type { Logger, Pod, PodEvent } from '../../provider/index.js';
import { hasStatus, isPassing } from './api-error.js';
import type { KubeClient } from './client.js';
import { collectionPath, objectPath } from './objects.js';

/** Past this many unsent events of one type, the oldest is dropped. */
const MAX_BACKLOG = 5000;
const MAX_MESSAGE_LENGTH = 4096;
/** A repeated event raises its count ever less often, so that thousands of waiting pods cost little. */
const REPEAT = { firstMs: 5000, longestMs: 300_000, checkMs: 1000 };
/** While pods are being worked on, Normal events go out one at a time with this gap. */
const YIELD_MS = 50;
const FLUSH_MS = 1000;

interface Entry {
  name: string;
  subject: { kind: string; name: string; uid: string; namespace?: string; fieldPath?: string };
  event: PodEvent;
  count: number;
  first: number;
  last: number;
  /** How often it has been written, and when it next may be. */
  writes: number;
  notBefore: number;
}

function fieldPathOf({ spec }: Pod, container: string | undefined): string | undefined {
  if (container === undefined) return undefined;
  const lists = ['initContainers', 'ephemeralContainers'] as const;
  const list = lists.find((key) => spec[key]?.some(({ name }) => name === container)) ?? 'containers';
  return `spec.${list}{${container}}`;
}

/** Writes events in the background, merges repeats, and lets Normal ones yield to the work on pods. */
export class EventRecorder {
  readonly #client: KubeClient;
  readonly #node: string;
  readonly #logger: Logger;
  readonly #known = new LRUCache<string, Entry>({ max: 4096 });
  readonly #queues = { Normal: new Set<Entry>(), Warning: new Set<Entry>() };
  readonly #alarms = { Normal: new Alarm(), Warning: new Alarm() };
  readonly #heldBack = new Set<Entry>();
  readonly #stopped = new AbortController();
  #closing = false;
  #running: Promise<unknown> | undefined;
  #lastStamp = 0n;
  #repeatsCheckedAt = 0;

  constructor(client: KubeClient, node: string, logger: Logger) {
    this.#client = client;
    this.#node = node;
    this.#logger = logger;
  }

  start(): void {
    this.#running = Promise.all([this.#drain('Normal'), this.#drain('Warning')]);
  }

  /** Gives what is unsent a moment to go out. */
  async stop(): Promise<void> {
    this.#closing = true;
    for (const alarm of Object.values(this.#alarms)) alarm.ring();
    const deadline = setTimeout(() => this.#stopped.abort(), FLUSH_MS);
    await this.#running;
    clearTimeout(deadline);
  }

  /** An event with a `sequence` is named after it, so that a restarted node cannot record it twice. */
  onPod(pod: Pod, event: PodEvent & { sequence?: number }): void {
    const { name, namespace, uid } = pod.metadata;
    const suffix =
      event.sequence === undefined ? undefined : `${uid.slice(0, 8)}-${String(event.sequence).padStart(8, '0')}`;
    this.#record({ kind: 'Pod', name, namespace, uid, fieldPath: fieldPathOf(pod, event.container) }, event, suffix);
  }

  /** Like a kubelet's, these carry the node's name as its UID, so they outlive the Node object. */
  onNode(event: PodEvent): void {
    this.#record({ kind: 'Node', name: this.#node, uid: this.#node }, event);
  }

  /** For an object of any other kind, such as a claim. */
  onObject(subject: { kind: string; name: string; uid: string; namespace?: string }, event: PodEvent): void {
    this.#record(subject, event);
  }

  #record(subject: Entry['subject'], event: PodEvent, suffix?: string): void {
    const now = Date.now();
    const message = String(event.message).slice(0, MAX_MESSAGE_LENGTH);
    const type = event.type === 'Normal' ? 'Normal' : 'Warning';
    const key = [subject.uid, subject.fieldPath, type, event.reason, message].join('\n');
    let entry = this.#known.get(key);
    if (!entry) {
      const name = `${subject.name.slice(0, 230).replace(/[.-]+$/, '')}.${suffix ?? this.#stamp()}`;
      entry = {
        name,
        subject,
        event: { type, reason: event.reason, message },
        count: 0,
        first: now,
        last: now,
        writes: 0,
        notBefore: 0,
      };
      this.#known.set(key, entry);
    }
    entry.count += 1;
    entry.last = now;
    const queue = now < entry.notBefore ? this.#heldBack : this.#queues[type];
    const [oldest] = queue;
    if (oldest && queue.size >= MAX_BACKLOG) queue.delete(oldest);
    queue.add(entry);
    if (!oldest) this.#alarms[type].ring();
  }

  /** Nanoseconds in hex, as a kubelet's names have, so that events list in order. */
  #stamp(): string {
    const now = BigInt(Date.now()) * 1_000_000n;
    this.#lastStamp = now > this.#lastStamp ? now : this.#lastStamp + 1n;
    return this.#lastStamp.toString(16);
  }

  async #drain(type: PodEvent['type']): Promise<void> {
    const queue = this.#queues[type];
    const { signal } = this.#stopped;
    for (let failures = 0; !signal.aborted && !(this.#closing && queue.size === 0);) {
      if (queue.size === 0) await this.#alarms[type].wait(REPEAT.firstMs);
      this.#releaseRepeats();
      const [entry] = queue;
      if (!entry) continue;
      if (type === 'Normal' && this.#client.quietForMs() < YIELD_MS) await pause(YIELD_MS, signal);
      queue.delete(entry);
      try {
        await this.#send(entry);
        failures = 0;
      } catch (error) {
        if (isPassing(error)) {
          queue.add(entry);
          failures += 1;
          await pause(backoffMs(failures, 200, 5000), signal);
        } else {
          this.#noteRefusal(entry, error);
        }
      }
    }
  }

  #releaseRepeats(): void {
    const now = Date.now();
    if (now - this.#repeatsCheckedAt < REPEAT.checkMs) return;
    this.#repeatsCheckedAt = now;
    for (const entry of this.#heldBack) {
      if (now < entry.notBefore) continue;
      this.#heldBack.delete(entry);
      this.#queues[entry.event.type].add(entry);
      this.#alarms[entry.event.type].ring();
    }
  }

  #noteRefusal({ subject, event }: Entry, error: unknown): void {
    const namespaceIsGoing = hasStatus(error, 404) || messageOf(error).includes('being terminated');
    if (!namespaceIsGoing)
      this.#logger.warn('could not record an event', { about: subject.name, event, error: messageOf(error) });
  }

  async #send(entry: Entry): Promise<void> {
    const { name, subject, event, count, writes } = entry;
    const namespace = subject.namespace ?? 'default';
    const call = { signal: this.#stopped.signal, priority: event.type === 'Normal' ? 'background' : 'finish' } as const;
    const progress = { count, lastTimestamp: wholeSeconds(entry.last) };
    try {
      if (writes > 0) {
        await this.#client.patch(objectPath('events', namespace, name), progress, call);
      } else {
        await this.#client.create(
          collectionPath('events', namespace),
          {
            metadata: { name },
            involvedObject: { apiVersion: 'v1', ...subject },
            ...event,
            ...progress,
            firstTimestamp: wholeSeconds(entry.first),
            source: { component: 'podferry', host: this.#node },
            reportingComponent: 'podferry',
            reportingInstance: this.#node,
          },
          call,
        );
      }
    } catch (error) {
      const hasExpired = writes > 0 && hasStatus(error, 404);
      if (hasExpired) return this.#send(Object.assign(entry, { writes: 0 }));
      if (!hasStatus(error, 409)) throw error;
    }
    entry.writes += 1;
    entry.notBefore = Date.now() + backoffMs(entry.writes, REPEAT.firstMs, REPEAT.longestMs);
  }
}
