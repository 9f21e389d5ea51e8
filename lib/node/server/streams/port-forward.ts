import type { Duplex } from 'node:stream';
import { finished } from 'node:stream/promises';
import { refOf } from '../../../pod-spec/pods.js';
import { untilAborted } from '../../../common/time.js';
import { type NodeRequest, targetPod } from '../call.js';
import { HttpError } from '../../../common/http-error.js';
import { missingHook } from '../hook-errors.js';
import { LIMITS } from '../limits.js';
import type { Channel } from './channel.js';
import { SpdyConnection } from './spdy.js';
import { listIn, transportOf } from './upgraded-connection.js';
import { WebSocketConnection } from './websocket.js';

/** One forwarded connection. */
interface Pair {
  data: Channel;
  error: Channel;
}

/** Carries one connection. Resolves once the pod has no more to send; never throws. */
type Forward = (port: number, pair: Pair, signal: AbortSignal) => Promise<void>;

/** Two channels each, numbered within one byte. */
const PORTS_PER_WEBSOCKET = 64;
const ignore = (): void => undefined;

function parsePort(text = ''): number {
  if (!/^\d{1,5}$/.test(text) || Number(text) < 1 || Number(text) > 65535)
    throw new HttpError(400, 'a port must be a number from 1 to 65535');
  return Number(text);
}

/**
 * Each direction ends on its own. A failure to write is left for the reading side to tell, so an early answer still
 * arrives whole.
 */
async function splice(data: Channel, socket: Duplex, signal: AbortSignal): Promise<void> {
  const destroy = (): void => void socket.destroy();
  socket.on('error', ignore).once('close', () => {
    signal.removeEventListener('abort', destroy);
    data.input.destroy();
  });
  if (signal.aborted) destroy();
  else signal.addEventListener('abort', destroy);
  data.input.pipe(socket).pipe(data.output, { end: false });
  await finished(socket, { writable: false });
}

function overSpdy(call: NodeRequest, forward: Forward): Promise<void> {
  const connection = SpdyConnection.accept(call, ['portforward.k8s.io']);
  const unpaired = new Map<string, Partial<Pair> & { cancel: AbortController; timer: NodeJS.Timeout }>();
  const open = new Set<AbortController>();
  call.signal.addEventListener('abort', () => {
    for (const cancel of open) cancel.abort(call.signal.reason);
    for (const { timer } of unpaired.values()) clearTimeout(timer);
    connection.close(true);
  });
  return connection.run((channel, headers) => {
    call.signal.throwIfAborted();
    const [type, id, port] = [headers.get('streamtype'), headers.get('requestid'), parsePort(headers.get('port'))];
    if (id === undefined || (type !== 'data' && type !== 'error'))
      throw new Error('a forwarded stream needs a requestID, and the streamType data or error');
    const half = unpaired.get(id) ?? {
      cancel: new AbortController(),
      timer: setTimeout(
        () => connection.drop(new Error('the caller opened only one stream of a forwarded connection')),
        LIMITS.streamCreationMs,
      ),
    };
    if (half[type] || unpaired.size >= LIMITS.streamsPerConnection)
      throw new Error('the caller opens forwarded streams that make no pairs');
    const { data, error, cancel, timer } = Object.assign(half, { [type]: channel });
    unpaired.set(id, half);
    if (data && error) {
      unpaired.delete(id);
      clearTimeout(timer);
      open.add(cancel);
      void Promise.all([forward(port, { data, error }, cancel.signal), finished(data.input).catch(ignore)]).then(() =>
        open.delete(cancel),
      );
    }
    return () => cancel.abort(new Error('the caller closed the connection'));
  });
}

async function overWebSocket(call: NodeRequest, forward: Forward): Promise<void> {
  const ports = listIn(call.query.getAll('port')).map(parsePort);
  if (ports.length === 0 || ports.length > PORTS_PER_WEBSOCKET)
    throw new HttpError(400, `the query must name 1 to ${PORTS_PER_WEBSOCKET} ports, as port=80,81`);
  const connection = await WebSocketConnection.accept(call, ['v4.channel.k8s.io', 'v4.base64.channel.k8s.io']);
  await Promise.all(
    ports.map((port, index) => {
      const pair = { data: connection.channel(2 * index), error: connection.channel(2 * index + 1) };
      for (const { output } of Object.values(pair)) output.write(Buffer.of(port & 0xff, port >> 8));
      return forward(port, pair, call.signal);
    }),
  );
  connection.close();
}

/** /portForward. */
export async function servePortForward(call: NodeRequest): Promise<void> {
  const { view } = call;
  const pod = await targetPod(call, 'pod does not exist');
  const connect = view.provider.portForward?.bind(view.provider);
  if (!connect) throw missingHook('portForward');
  const forward: Forward = async (port, { data, error }, signal) => {
    error.input.destroy();
    let complaint = '';
    try {
      await untilAborted(signal, async () =>
        splice(data, await connect(refOf(pod), port, view.context(signal, pod)), signal),
      );
    } catch (cause) {
      data.input.destroy();
      // kubectl gives up all its connections at a complaint, so one that it closed itself gets none.
      if (!signal.aborted || call.signal.aborted) {
        const { name, uid } = pod.metadata;
        const { message } = call.failed('portForward', cause);
        complaint = `error forwarding port ${port} to pod ${name}, uid ${uid}: ${message}`;
      }
    }
    await data.finish();
    await error.finish(complaint);
  };
  await (transportOf(call) === 'spdy' ? overSpdy : overWebSocket)(call, forward);
}
