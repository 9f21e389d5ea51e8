import { backoffMs, pause } from '../../common/time.js';
import { ApiError, hasStatus, retryAfterMs } from './api-error.js';
import { type KubeClient, parseReply } from './client.js';
import { type KubeObject, slim } from './objects.js';

const PAGE_SIZE = 500;
/** How long past its own timeout a watch may stay open and silent before the connection counts as dead. */
const STALL_MARGIN_MS = 5000;
/** A watch that ends sooner than this did not work, however it ended. */
const HEALTHY_WATCH_MS = 1000;

export interface Watcher<T> {
  path: string;
  fieldSelector?: string;
  labelSelector?: string;
  /** The server ends each watch after about this long, which bounds how long a dead connection goes unnoticed. */
  timeoutSeconds: number;
  /** Everything there is, at the start and after any gap. */
  onList(items: T[]): void;
  onChange(object: T, deleted: boolean): void;
  /** What was seen may be stale from now until the next `onList` or `onResume`. */
  onError(error: unknown): void;
  onResume?(): void;
}

interface Page<T> {
  items: T[];
  metadata: { resourceVersion: string; continue?: string };
}

type WatchEvent<T> =
  | { type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK'; object: T }
  | { type: 'ERROR'; object: { code: number; message: string } };

class WatchLoop<T extends KubeObject> {
  readonly #client: KubeClient;
  readonly #watcher: Watcher<T>;
  readonly #signal: AbortSignal;
  /** Undefined when a list is due. */
  #version: string | undefined;

  constructor(client: KubeClient, watcher: Watcher<T>, signal: AbortSignal) {
    this.#client = client;
    this.#watcher = watcher;
    this.#signal = signal;
  }

  async run(): Promise<void> {
    for (let failures = 0; !this.#signal.aborted;) {
      let began = Infinity;
      let askedMs = 0;
      try {
        this.#version ??= await this.#list();
        began = performance.now();
        await this.#watch(this.#version);
      } catch (error) {
        if (this.#signal.aborted) return;
        if (hasStatus(error, 410, 504)) this.#version = undefined;
        askedMs = retryAfterMs(error);
        this.#watcher.onError(error);
      }
      failures = performance.now() - began > HEALTHY_WATCH_MS ? 0 : failures + 1;
      if (failures > 0 || askedMs > 0) await pause(Math.max(askedMs, backoffMs(failures, 200, 4000)), this.#signal);
    }
  }

  #url(query: Record<string, string>): string {
    const { path, fieldSelector, labelSelector } = this.#watcher;
    const selectors = { ...(fieldSelector && { fieldSelector }), ...(labelSelector && { labelSelector }) };
    return `${path}?${new URLSearchParams({ ...query, ...selectors }).toString()}`;
  }

  async #list(): Promise<string> {
    const items: T[] = [];
    for (let next: string | undefined; ;) {
      const page = await this.#client.get<Page<T>>(
        this.#url({ limit: String(PAGE_SIZE), ...(next && { continue: next }) }),
        { signal: this.#signal, priority: 'finish' },
      );
      items.push(...page.items.map(slim));
      next = page.metadata.continue;
      if (next) continue;
      this.#watcher.onList(items);
      return page.metadata.resourceVersion;
    }
  }

  async #watch(resourceVersion: string): Promise<void> {
    const seconds = Math.ceil(this.#watcher.timeoutSeconds * (1 - Math.random() / 4));
    const ended = new AbortController();
    const end = (): void => ended.abort();
    this.#signal.throwIfAborted();
    const stall = setTimeout(end, seconds * 1000 + STALL_MARGIN_MS);
    this.#signal.addEventListener('abort', end);
    try {
      const url = this.#url({
        watch: 'true',
        allowWatchBookmarks: 'true',
        resourceVersion,
        timeoutSeconds: String(seconds),
      });
      const reply = await this.#client.stream(url, ended.signal);
      this.#watcher.onResume?.();
      let partial = '';
      for await (const chunk of reply.setEncoding('utf8') as AsyncIterable<string>) {
        stall.refresh();
        const lines = chunk.split('\n');
        lines[0] = partial + lines[0];
        partial = lines.pop() ?? '';
        for (const line of lines) this.#take(parseReply<WatchEvent<T>>(line));
      }
    } catch (error) {
      if (!ended.signal.aborted || this.#signal.aborted) throw error;
      this.#client.dropIdleSockets();
      throw new Error('the watch went silent', { cause: error });
    } finally {
      clearTimeout(stall);
      this.#signal.removeEventListener('abort', end);
    }
  }

  #take(event: WatchEvent<T>): void {
    if (event.type === 'ERROR') {
      this.#version = undefined;
      throw new ApiError(event.object.code, event.object.message);
    }
    if (event.type !== 'BOOKMARK') this.#watcher.onChange(slim(event.object), event.type === 'DELETED');
    this.#version = event.object.metadata?.resourceVersion;
  }
}

/**
 * Lists, then follows changes until the signal aborts, through restarts, expired versions and dead connections. Never
 * rejects.
 */
export async function listAndWatch<T extends KubeObject>(
  client: KubeClient,
  watcher: Watcher<T>,
  signal: AbortSignal,
): Promise<void> {
  await new WatchLoop(client, watcher, signal).run();
}
