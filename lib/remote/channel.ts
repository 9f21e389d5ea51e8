import type { WebSocket } from 'ws';
import { checked, parseJson } from './input.js';
import { type Direction, Lane, LANES } from './lane.js';
import { type Control, controlSchema, MISSED_HEARTBEATS } from './protocol.js';

/** Room for the opening message, which holds a Pod. */
export const SOCKET_OPTIONS = { maxPayload: 4 * 1024 * 1024, perMessageDeflate: false };

/** Either end of one streaming call. The socket is never paused, so heartbeats and cancellation pass a blocked lane. */
export class Channel {
  private readonly lanes = new Map<number, Lane>();
  private readonly ended = new AbortController();
  private heartbeat: NodeJS.Timeout | undefined;
  private missed = 0;

  /** Aborts, with the reason, when the socket is of no more use. */
  readonly signal: AbortSignal = this.ended.signal;

  constructor(private readonly socket: WebSocket, heartbeatSeconds: number, private readonly onControl: (message: Control) => void) {
    this.beatEvery(heartbeatSeconds);
    socket.on('pong', () => (this.missed = 0));
    socket.on('error', (error) => this.destroy(new Error(`the link broke: ${error.message}`)));
    socket.on('close', () => this.destroy(new Error('the link closed before the stream had ended')));
    socket.on('message', (data: Buffer, isBinary) => {
      this.missed = 0;
      try {
        if (!this.signal.aborted) this.receive(data, isBinary);
      } catch (error) {
        this.destroy(error as Error);
      }
    });
  }

  beatEvery(seconds: number): void {
    clearInterval(this.heartbeat);
    this.heartbeat = setInterval(() => {
      this.missed += 1;
      if (this.missed <= MISSED_HEARTBEATS) this.socket.ping();
      else this.destroy(new Error(`the link has been silent for ${seconds * MISSED_HEARTBEATS} s`));
    }, seconds * 1000);
  }

  lane(name: keyof typeof LANES, direction: Direction): Lane {
    const lane = new Lane(LANES[name], direction, (message) => this.send(message));
    this.lanes.set(LANES[name], lane);
    return lane;
  }

  send(message: Control | Buffer): void {
    if (!this.signal.aborted) this.socket.send(Buffer.isBuffer(message) ? message : JSON.stringify(message));
  }

  /** Sends the call's outcome after the last of its output. The caller then closes the socket. */
  async finish(outcome: Control): Promise<void> {
    await Promise.all([...this.lanes.values()].map((lane) => lane.flushed()));
    this.send(outcome);
    this.socket.close();
  }

  /** The call has succeeded, so every lane has had all its bytes. */
  endLanes(): void {
    for (const lane of this.lanes.values()) lane.receiveEnd();
  }

  destroy(reason: Error): void {
    if (this.signal.aborted) return;
    clearInterval(this.heartbeat);
    this.ended.abort(reason);
    this.socket.terminate();
    for (const lane of this.lanes.values()) lane.cut(reason);
  }

  private receive(data: Buffer, isBinary: boolean): void {
    if (isBinary) return this.lanes.get(data[0] ?? -1)?.receive(data.subarray(1));
    const message = checked(controlSchema, parseJson(data.toString(), 'a stream message'), 'a stream message');
    if (message.ack !== undefined) this.lanes.get(message.ack)?.receiveAck();
    else if (message.end !== undefined) this.lanes.get(message.end)?.receiveEnd();
    else this.onControl(message);
  }
}
