import { pause } from '../../common/time.js';
import type { Daemon } from '../host/daemon.js';

/** A process that keeps failing must not take a core. */
const LEAST_MS_BETWEEN_STARTS = 1000;

export interface Supervision {
  start(): Daemon;
  isUp(): Promise<unknown>;
  /** Called once its successor is up, with how it ended. */
  onRestart(ending: string): void;
}

/** A daemon that is started again whenever it dies. */
export class Supervised {
  #daemon: Daemon;
  readonly #supervision: Supervision;
  readonly #stopping = new AbortController();

  private constructor(daemon: Daemon, supervision: Supervision) {
    this.#daemon = daemon;
    this.#supervision = supervision;
  }

  /** A failure of the first start is an error, since it would only repeat. */
  static async start(supervision: Supervision, signal?: AbortSignal): Promise<Supervised> {
    const supervised = new Supervised(supervision.start(), supervision);
    await supervised.#daemon.until(() => supervision.isUp(), signal);
    void supervised.#keepUp();
    return supervised;
  }

  get pid(): number | undefined {
    return this.#daemon.pid;
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#daemon.stop();
  }

  async #keepUp(): Promise<void> {
    const { signal } = this.#stopping;
    for (let startedAt = 0; ; startedAt = Date.now()) {
      const ending = await this.#daemon.ended;
      await pause(startedAt + LEAST_MS_BETWEEN_STARTS - Date.now(), signal);
      if (signal.aborted) return;
      this.#daemon = this.#supervision.start();
      // If it dies on its way up, the next round sees to that.
      this.#daemon
        .until(() => this.#supervision.isUp(), signal)
        .then(() => this.#supervision.onRestart(ending))
        .catch(() => undefined);
    }
  }
}
