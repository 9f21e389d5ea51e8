import { pause } from '../../../common/time.js';
import type { NodeRequest } from '../call.js';
import { HttpError } from '../../../common/http-error.js';
import { LIMITS } from '../limits.js';
import type { Channel } from './channel.js';
import { SpdyConnection } from './spdy.js';
import { transportOf, type UpgradedConnection } from './upgraded-connection.js';
import { V5, WebSocketConnection } from './websocket.js';

/** In the order of their numbers on a WebSocket. */
const NAMES = ['stdin', 'stdout', 'stderr', 'error', 'resize'] as const;
export type ChannelName = (typeof NAMES)[number];

export interface CommandChannels {
  connection: UpgradedConnection;
  channels: Partial<Record<ChannelName, Channel>>;
}

const WITHOUT_RESIZE = ['v2.channel.k8s.io', 'channel.k8s.io'];
const SPDY_PROTOCOLS = ['v4.channel.k8s.io', 'v3.channel.k8s.io', ...WITHOUT_RESIZE];
const WEBSOCKET_PROTOCOLS = [
  V5,
  'v4.channel.k8s.io',
  'v4.base64.channel.k8s.io',
  'channel.k8s.io',
  'base64.channel.k8s.io',
];

/** The channels that the query asks for. */
export function wantedChannels(query: URLSearchParams): ChannelName[] {
  const asks = (name: string): boolean => ['1', 'true'].includes(query.get(name) ?? '');
  const wanted = {
    stdin: asks('input'),
    stdout: asks('output'),
    stderr: asks('error') && !asks('tty'),
    error: true,
    resize: asks('tty'),
  };
  if (!wanted.stdin && !wanted.stdout && !wanted.stderr)
    throw new HttpError(400, 'you must specify at least 1 of stdin, stdout, stderr');
  return NAMES.filter((name) => wanted[name]);
}

async function overWebSocket(call: NodeRequest, wanted: ChannelName[]): Promise<CommandChannels> {
  const connection = await WebSocketConnection.accept(call, WEBSOCKET_PROTOCOLS);
  const channels = Object.fromEntries(wanted.map((name) => [name, connection.channel(NAMES.indexOf(name))]));
  // An empty message on the first channel that can be written tells the caller that all is set.
  connection.send(
    NAMES.findIndex((name) => name !== 'stdin' && wanted.includes(name)),
    Buffer.alloc(0),
  );
  return { connection, channels };
}

async function overSpdy(call: NodeRequest, wanted: ChannelName[]): Promise<CommandChannels> {
  const connection = SpdyConnection.accept(call, SPDY_PROTOCOLS);
  const missing = new Set(wanted.filter((name) => name !== 'resize' || !WITHOUT_RESIZE.includes(connection.protocol)));
  const channels: CommandChannels['channels'] = {};
  const waiting = new AbortController();
  call.signal.addEventListener('abort', () => waiting.abort());
  void connection.run((channel, headers) => {
    const name = headers.get('streamtype') as ChannelName;
    if (!missing.delete(name)) throw new Error('the caller opened a stream that it had not asked for');
    channels[name] = channel;
    if (missing.size === 0) waiting.abort();
    return () => call.cancel();
  });
  await pause(LIMITS.streamCreationMs, waiting.signal);
  if (missing.size > 0) call.cancel(`the caller did not open these streams: ${[...missing].join(', ')}`);
  return { connection, channels };
}

/** Upgrades the connection. If the call is cancelled meanwhile, some channels may be missing. */
export const openCommandChannels = (call: NodeRequest, wanted: ChannelName[]): Promise<CommandChannels> =>
  (transportOf(call) === 'spdy' ? overSpdy : overWebSocket)(call, wanted);
