import type { IncomingMessage } from 'node:http';
import { messageOf } from '../../common/logger.js';
import { Heartbeat, MISSED_HEARTBEATS } from '../../common/heartbeat.js';
import { checked, parseJson } from '../input.js';
import { type ReplyLine, PATHS, readableLineSchema } from '../protocol.js';
import { type PeerConnection, Refused } from './connection.js';
import { readReply } from './http.js';

/** The longest line is a list of all pods. */
const MAX_LINE_LENGTH = 128 * 1024 * 1024;
/** The slowest upload that is not taken for a dead link. */
const SLOWEST_BYTES_PER_SECOND = 50_000;
const MAX_REFUSAL_BYTES = 4096;

/** Repeats only an executor's own words: a proxy's page may quote the request. */
export async function refusalOf(reply: IncomingMessage, peer: string): Promise<Refused> {
  const text = await readReply(reply, MAX_REFUSAL_BYTES, peer).catch(() => '');
  return new Refused(peer, reply.statusCode, reply.headers['podferry-protocol'] ? text.trim() : '');
}

async function readLines(
  reply: IncomingMessage,
  onAlive: () => void,
  onLine: (line: ReplyLine) => void,
): Promise<void> {
  let partial = '';
  for await (const text of reply.setEncoding('utf8') as AsyncIterable<string>) {
    onAlive();
    const lines = text.split('\n');
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? '';
    if (partial.length > MAX_LINE_LENGTH) throw new Error('a line of the reply is too long');
    for (const line of lines.filter(Boolean))
      onLine(checked(readableLineSchema, parseJson(line, 'the reply'), 'the reply'));
  }
}

export interface Exchange {
  body: () => Buffer;
  /** About how long the body is. */
  expectedBytes: number;
  heartbeatSeconds: number;
  /** The exchange aborts it too, when the executor falls silent. */
  controller: AbortController;
  onAccepted: () => void;
  onLine: (line: ReplyLine) => void;
}

/** Posts one batch, and passes on each line of the reply as it comes. */
export async function exchange(
  connection: PeerConnection,
  { body, expectedBytes, heartbeatSeconds, controller, onAccepted, onLine }: Exchange,
): Promise<void> {
  const { signal } = controller;
  // The executor sends empty lines unasked, so there is nothing to ping.
  const heartbeat = new Heartbeat(
    () => undefined,
    ({ message }) => {
      connection.dropIdleSockets();
      controller.abort(new Error(`no word from ${connection.peer}: ${message}`));
    },
  );
  heartbeat.every(heartbeatSeconds + Math.floor(expectedBytes / SLOWEST_BYTES_PER_SECOND / MISSED_HEARTBEATS));
  try {
    const reply = await connection.request({ method: 'POST', path: PATHS.calls, body, signal });
    if (reply.statusCode !== 200) throw await refusalOf(reply, connection.peer);
    heartbeat.every(heartbeatSeconds);
    onAccepted();
    await readLines(reply, () => heartbeat.heard(), onLine).catch((error: unknown) => {
      signal.throwIfAborted();
      throw new Error(`the link to ${connection.peer} broke: ${messageOf(error)}`);
    });
  } finally {
    heartbeat.stop();
  }
}
