import { existsSync } from 'node:fs';
import type { Server } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Daemon } from '../host/daemon.js';
import { Workspace } from '../host/workspace.js';
import { ADDRESSES } from './addresses.js';
import { forward } from './forward.js';

const FORWARDER = fileURLToPath(new URL('forwarder.js', import.meta.url));
const HOLDER_SCRIPT = `PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add ${ADDRESSES.host}/32 dev lo
touch ready
exec sleep infinity`;

/** A network namespace for a cluster, with no route in or out. Only the ports that are forwarded cross its edge. */
export class ClusterNamespace {
  readonly #workspace: Workspace;
  readonly #holder: Daemon;
  readonly #servers: Server[] = [];

  private constructor(workspace: Workspace, holder: Daemon) {
    this.#workspace = workspace;
    this.#holder = holder;
  }

  static async open(logDir?: string): Promise<ClusterNamespace> {
    if (process.getuid?.() !== 0) throw new Error('only root can use --network, since it runs a real kubelet');
    return (await Workspace.open('network', logDir)).orClose(async (workspace) => {
      const holder = workspace.start('namespace', 'unshare', ['--net', 'sh', '-ec', HOLDER_SCRIPT]);
      await holder.until(() => existsSync(join(workspace.dir, 'ready')));
      return new ClusterNamespace(workspace, holder);
    });
  }

  /** The command that runs a program inside. It keeps its process id. */
  command(argv: string[]): [string, string[]] {
    return ['nsenter', [`--net=/proc/${this.#holder.pid}/ns/net`, '--', ...argv]];
  }

  /** Makes a port of the inside appear on loopback outside. */
  async exportPort(port: number): Promise<void> {
    const path = this.#socketFor(port);
    await this.#forwardInside({ path }, { host: ADDRESSES.host, port }).until(() => existsSync(path));
    this.#servers.push(await forward({ host: '127.0.0.1', port }, { path }));
  }

  /** Makes a port of the outside's loopback appear on all addresses inside. */
  async importPort(port: number): Promise<void> {
    const path = this.#socketFor(port);
    this.#servers.push(await forward({ path }, { host: '127.0.0.1', port }));
    this.#forwardInside({ host: '0.0.0.0', port }, { path });
  }

  async stop(): Promise<void> {
    for (const server of this.#servers) server.close();
    await this.#workspace.close();
  }

  #socketFor(port: number): string {
    return join(this.#workspace.dir, `${port}.socket`);
  }

  #forwardInside(...ends: Parameters<typeof forward>): Daemon {
    return this.#workspace.start('forwarder', ...this.command([process.execPath, FORWARDER, JSON.stringify(ends)]));
  }
}
