import type { ServerResponse } from 'node:http';
import { checkReport } from '../../common/reports.js';
import type { PodReport } from '../../provider/index.js';
import type { ReplyLine } from '../protocol.js';

/** Events that a caller leaves unread are dropped past this. */
const MAX_UNSENT_EVENTS = 1000;

/** A node of release 0.1.0 refuses null for what a provider leaves out. */
const withoutNull = (_key: string, value: unknown): unknown => value ?? undefined;
const withoutBigInt = (_key: string, value: unknown): unknown => (typeof value === 'bigint' ? String(value) : value);

/** As much of a report as JSON can hold, so that one with a cycle or a BigInt does not fail the whole list. */
function salvaged(report: unknown): unknown {
  try {
    return JSON.parse(JSON.stringify(report, withoutBigInt));
  } catch {
    return checkReport(report).report ?? {};
  }
}

function stringify(line: ReplyLine): string {
  const json = JSON.stringify(line);
  return line.result !== null && json.includes(':null') ? JSON.stringify(line, withoutNull) : json;
}

function encode(line: ReplyLine): string {
  try {
    return stringify(line);
  } catch (error) {
    if (line.report) return stringify({ ...line, report: salvaged(line.report) });
    if (Array.isArray(line.result)) return stringify({ ...line, result: line.result.map(salvaged) });
    throw error;
  }
}

/** The reply to one batch: a line of JSON for each thing that happens, and an empty line as a heartbeat. */
export class BatchReply {
  readonly #response: ServerResponse;
  #lines: string[] = [];
  /** Each report replaces the one before, so a slow reader costs at most one for each pod. */
  readonly #reports = new Map<string, string>();
  readonly #heartbeat: NodeJS.Timeout;
  #isScheduled = false;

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

  send(line: ReplyLine): void {
    if (line.event && this.#lines.length >= MAX_UNSENT_EVENTS) return;
    this.#lines.push(encode(line));
    this.#schedule();
  }

  report(id: number, report: PodReport): void {
    const uid: unknown = (report as Partial<PodReport> | undefined)?.uid;
    this.#reports.set(`${id}/${typeof uid === 'string' ? uid : ''}`, encode({ id, report: report ?? {} }));
    this.#schedule();
  }

  end(): void {
    clearInterval(this.#heartbeat);
    this.#response.end(this.#take());
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      const response = this.#response;
      this.#isScheduled = false;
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
