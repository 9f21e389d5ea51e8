import type { ServerResponse } from 'node:http';
import type { PodReport } from '../../provider/index.js';
import type { Line } from '../protocol.js';

/** Events that a caller leaves unread are dropped past this. */
const MAX_UNSENT_EVENTS = 1000;

/** A plain JavaScript provider may say null for what it leaves out. The library takes that, so the link must too. */
function encode(line: Line): string {
  const json = JSON.stringify(line);
  return line.result !== null && json.includes(':null')
    ? JSON.stringify(line, (_key, value: unknown) => value ?? undefined)
    : json;
}

/** The reply to one batch: a line of JSON for each thing that happens, and an empty line as a heartbeat. */
export class Reply {
  readonly #response: ServerResponse;
  #lines: string[] = [];
  /** Each report replaces the one before, so a slow reader costs at most one for each pod. */
  readonly #reports = new Map<string, string>();
  readonly #heartbeat: NodeJS.Timeout;
  #flushing: NodeJS.Immediate | undefined;

  constructor(response: ServerResponse, heartbeatSeconds: number) {
    this.#response = response;
    response.writeHead(200, {
      'Content-Type': 'application/x-ndjson',
      'Cache-Control': 'no-store',
      'X-Accel-Buffering': 'no',
    });
    response.on('drain', () => this.#schedule()).once('close', () => clearInterval(this.#heartbeat));
    this.#heartbeat = setInterval(() => this.#schedule(), heartbeatSeconds * 1000).unref();
    this.#schedule();
  }

  send(line: Line): void {
    if (line.event && this.#lines.length >= MAX_UNSENT_EVENTS) return;
    this.#lines.push(encode(line));
    this.#schedule();
  }

  report(id: number, report: PodReport): void {
    this.#reports.set(`${id}/${report.uid}`, encode({ id, report }));
    this.#schedule();
  }

  end(): void {
    clearInterval(this.#heartbeat);
    this.#response.end(this.#take());
  }

  #schedule(): void {
    this.#flushing ??= setImmediate(() => {
      const response = this.#response;
      this.#flushing = undefined;
      if (!response.writableEnded && !response.destroyed && !response.writableNeedDrain) response.write(this.#take());
    });
  }

  #take(): string {
    const lines = [...this.#reports.values(), ...this.#lines];
    this.#reports.clear();
    this.#lines = [];
    return `${lines.join('\n')}\n`;
  }
}
