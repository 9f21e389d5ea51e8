/** A peer that is silent for so many heartbeats is taken for dead. */
export const MISSED_HEARTBEATS = 3;

/**
 * Pings a peer at intervals, and gives up when nothing has come for several.
 * It counts beats, not time, so a stall of our own is no silence.
 */
export class Heartbeat {
  readonly #ping: () => void;
  readonly #giveUp: (reason: Error) => void;
  #timer: NodeJS.Timeout | undefined;
  #missed = 0;

  constructor(ping: () => void, giveUp: (reason: Error) => void) {
    this.#ping = ping;
    this.#giveUp = giveUp;
  }

  every(seconds: number): void {
    this.stop();
    this.heard();
    this.#timer = setInterval(() => {
      this.#missed += 1;
      if (this.#missed <= MISSED_HEARTBEATS) this.#ping();
      else this.#giveUp(new Error(`the connection has been silent for ${seconds * MISSED_HEARTBEATS} s`));
    }, seconds * 1000);
  }

  heard(): void {
    this.#missed = 0;
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
