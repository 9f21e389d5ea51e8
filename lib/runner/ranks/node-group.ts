import { createHash } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { existsSync } from 'node:fs';
import { type Server, type Socket, connect, createServer } from 'node:net';
import { hostname, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import { errnoOf } from '../../pod-dir/files.js';
import { readFresh } from '../../pod-dir/format.js';
import type { Ids } from '../apptainer/identity.js';
import { type PodNamespaces, type SharedNamespaces, makeNamespaces } from '../apptainer/namespaces.js';
import { subordinateIds } from '../apptainer/subordinate-ids.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { HostMount } from '../process/launcher.js';
import { SCRATCH_PREFIX, sharedMemoryMount } from '../process/scratch.js';
import { EXCHANGE, type RankOrders, type RankSignal } from './exchange.js';

/*
 * MPI libraries expect the ranks on one node to be ordinary neighbours: they share memory through /dev/shm and System V
 * IPC, and copy from each other by process id. So the first rank to arrive on a node leads: it makes one set of
 * namespaces, which the others join. It is also the only one there to watch the shared file system for signals.
 */

const SIGNAL_POLL_MS = 500;
const MEETING = { tries: 200, everyMs: 50 };

/** What the ranks on one node have in common. */
export interface NodeGroup {
  namespaces: PodNamespaces;
  sharedMemory: HostMount;
  isLeader: boolean;
  /** Calls `listener` with the runner's latest signal, if there was one, and with each later one. */
  onSignal(listener: (signal: RankSignal) => void): void;
  /** The leader stays for the other ranks, whose containers would end with it, unless `isFailure` ends them anyway. */
  leave(isFailure: boolean): Promise<void>;
}

/** What a rank brings to the group. */
export interface GroupMember {
  folder: string;
  orders: RankOrders;
  helperShell: HelperShell;
  memory: string;
}

/** One line from the leader. */
interface LeaderMessage {
  welcome?: { shared: SharedNamespaces; sharedMemory: HostMount };
  identity?: { path: string } | { error: string };
  signal?: RankSignal;
}

const tell = (socket: Socket, message: LeaderMessage | Ids): void => void socket.write(`${JSON.stringify(message)}\n`);

function onMessage<T>(socket: Socket, listener: (message: T) => void): void {
  const lines = createInterface({ input: socket });
  lines.on('error', () => undefined).on('line', (line) => listener(JSON.parse(line) as T));
}

/** Passes on each new signal, also to a listener that comes later. */
class Signals {
  readonly #listeners: ((signal: RankSignal) => void)[] = [];
  #latest: RankSignal | undefined;

  readonly listen = (listener: (signal: RankSignal) => void): void => {
    this.#listeners.push(listener);
    if (this.#latest) listener(this.#latest);
  };

  give(signal: RankSignal | undefined): void {
    if (signal === undefined || signal === this.#latest) return;
    this.#latest = signal;
    for (const listener of this.#listeners) listener(signal);
  }
}

async function watchSignals(folder: string, signals: Signals, until: AbortSignal): Promise<void> {
  while (!until.aborted) {
    signals.give(await readFresh<RankSignal>(folder, EXCHANGE.signal).catch(() => undefined));
    await pause(SIGNAL_POLL_MS, until);
  }
}

async function lead(server: Server, { folder, orders, helperShell, memory }: GroupMember): Promise<NodeGroup> {
  const signals = new Signals();
  const followers = new Set<Socket>();
  const sharedMemory = sharedMemoryMount(memory);
  const making = makeNamespaces(helperShell, {
    sharesProcesses: true,
    subordinateIds: orders.hasManyUsers ? subordinateIds() : undefined,
  });
  const serve = (socket: Socket, namespaces: PodNamespaces): void => {
    tell(socket, { welcome: { shared: namespaces.shared, sharedMemory } });
    signals.listen((signal) => tell(socket, { signal }));
    onMessage<Ids>(socket, (ids) => {
      namespaces.forIdentity(ids).then(
        (path) => tell(socket, { identity: { path } }),
        (error: unknown) => tell(socket, { identity: { error: messageOf(error) } }),
      );
    });
  };
  server.on('connection', (socket) => {
    followers.add(socket);
    socket.on('error', () => undefined).on('close', () => followers.delete(socket));
    making.then(
      (namespaces) => serve(socket, namespaces),
      () => socket.destroy(),
    );
  });
  const namespaces = await making.catch((error: unknown) => {
    server.close();
    throw error;
  });
  const left = new AbortController();
  void watchSignals(folder, signals, left.signal);
  return {
    namespaces,
    sharedMemory,
    isLeader: true,
    onSignal: signals.listen,
    async leave(isFailure) {
      while (!isFailure && followers.size > 0) await pause(MEETING.everyMs);
      server.close();
      left.abort();
    },
  };
}

/** Gives nothing if the leader is not ready yet, or has just left. */
async function follow(path: string): Promise<NodeGroup | undefined> {
  const socket = connect(path).on('error', () => undefined);
  const signals = new Signals();
  const messages = new EventEmitter();
  const closed = new Promise<[undefined]>((resolve) => socket.once('close', () => resolve([undefined])));
  const next = async <Kind extends keyof LeaderMessage>(kind: Kind): Promise<LeaderMessage[Kind]> => {
    const [content] = (await Promise.race([once(messages, kind), closed])) as [LeaderMessage[Kind]];
    return content;
  };
  onMessage<LeaderMessage>(socket, (message) => {
    signals.give(message.signal);
    for (const [kind, content] of Object.entries(message)) messages.emit(kind, content);
  });
  const welcome = await next('welcome');
  if (!welcome) return undefined;
  const forIdentity = async (ids: Ids): Promise<string> => {
    tell(socket, ids);
    const answer = (await next('identity')) ?? { error: 'the first rank on this node has ended' };
    if ('error' in answer) throw new Error(answer.error);
    return answer.path;
  };
  return {
    namespaces: { shared: welcome.shared, forIdentity },
    sharedMemory: welcome.sharedMemory,
    isLeader: false,
    onSignal: signals.listen,
    leave: () => Promise.resolve(void socket.destroy()),
  };
}

/** Only one process can make the socket, and only the account can write to it. */
async function tryToListen(path: string): Promise<Server | undefined> {
  const server = createServer().listen(path);
  try {
    await once(server, 'listening');
    return server;
  } catch (error) {
    if (errnoOf(error) !== 'EADDRINUSE') throw error;
    return undefined;
  }
}

/** Joins the ranks of this run that are on this node, or becomes the first of them. */
export async function joinNodeGroup(member: GroupMember): Promise<NodeGroup> {
  const node = process.env.SLURMD_NODENAME ?? hostname();
  const name = createHash('sha256').update(`${member.orders.secret} ${node}`).digest('hex').slice(0, 24);
  const path = join(existsSync('/dev/shm') ? '/dev/shm' : tmpdir(), `${SCRATCH_PREFIX}${name}.socket`);
  for (let tries = 0; tries < MEETING.tries; tries++) {
    const server = await tryToListen(path);
    const group = server ? await lead(server, member) : await follow(path);
    if (group) return group;
    await pause(MEETING.everyMs);
  }
  throw new Error(`the first rank on ${node} does not answer at ${path}`);
}
