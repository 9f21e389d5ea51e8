import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { messageOf } from '../common/logger.js';
import { type Owner, ProviderError } from '../provider/index.js';
import { OwnerPods, type OwnerSite } from './owner-pods.js';
import { noteAsked } from './store/inventory.js';
import { PodStore } from './store/pod-store.js';
import type { FoundStore } from './store/store-identity.js';

const ASKED_NOTED_EVERY_MS = 60_000;

export function storePathOf(folder: string, { node, cluster }: Owner): string {
  const hash = createHash('sha256').update(JSON.stringify([cluster, node]));
  const readable = node.replace(/[^a-z0-9-]/gi, '-').slice(0, 40);
  return join(folder, `${readable}-${hash.digest('hex').slice(0, 16)}`);
}

/** The door to one owner's pods: each call first learns whether the store is there, and is the one that it means. */
export class OwnerStore {
  readonly pods: OwnerPods;
  readonly #store: PodStore;
  readonly #site: OwnerSite;
  readonly #address: string | undefined;
  #listener: Promise<{ close(): Promise<void> }> | undefined;
  #askedAt = -Infinity;
  /** What was last logged of the store, and of a call for another. */
  #problem: string | undefined;
  #refused: string | undefined;

  constructor(store: PodStore, site: OwnerSite, address: string | undefined) {
    this.pods = new OwnerPods(store, site);
    this.#store = store;
    this.#site = site;
    this.#address = address;
  }

  /** Throws unless the store can be used, and is `backend` if that is given. With `make`, it then exists. */
  async enter(backend: string | undefined, { make = false } = {}): Promise<FoundStore> {
    const { id, exists } = await this.#check();
    if (backend !== undefined && backend !== id) throw this.#refuse(backend, { id, exists });
    if (!exists && make) {
      await this.#store.identity.establish();
      this.#site.logger.info('made a new store of pods', { path: this.#store.path, store: id });
      return this.enter(backend);
    }
    if (exists) await this.#listen();
    return { id, exists };
  }

  /** For `podferry status`. */
  noteAsked(): void {
    if (performance.now() - this.#askedAt < ASKED_NOTED_EVERY_MS) return;
    this.#askedAt = performance.now();
    noteAsked(this.#store.path).catch(() => undefined);
  }

  async close(): Promise<void> {
    this.pods.close();
    await (await this.#listener)?.close();
  }

  async #check(): Promise<FoundStore> {
    const { logger } = this.#site;
    try {
      const presence = await this.#store.identity.check();
      if (this.#problem !== undefined) logger.info('the store of pods is back', { path: this.#store.path });
      this.#problem = undefined;
      return presence;
    } catch (error) {
      if (this.#problem === undefined) logger.warn('cannot use the store of pods', { error: messageOf(error) });
      this.#problem = messageOf(error);
      throw error;
    }
  }

  #refuse(backend: string, { id, exists }: FoundStore): Error {
    const found = exists ? `holds the store ${id}` : 'holds no store';
    const clash = `the call is for the store ${backend}, but ${this.#store.path} ${found}`;
    const message = `${clash}: check the setting "directory"`;
    if (this.#refused !== backend) this.#site.logger.warn('refused a call for another store', { error: message });
    this.#refused = backend;
    return new ProviderError('Waiting', message, { reason: 'WrongBackend' });
  }

  async #listen(): Promise<void> {
    this.#site.closed.throwIfAborted();
    const open = async (): Promise<{ close(): Promise<void> }> => {
      await this.pods.lookForStrays();
      return this.#store.watch((uid, status) => this.pods.takeStatus(uid, status), { address: this.#address });
    };
    this.#listener ??= open().catch((error: unknown) => {
      this.#listener = undefined;
      throw error;
    });
    await this.#listener;
  }
}
