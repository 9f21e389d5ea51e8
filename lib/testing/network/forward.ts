import { once } from 'node:events';
import { type ListenOptions, type NetConnectOpts, type Server, createServer } from 'node:net';
import { connectTcp, reset, splice } from '../../common/network/streams.js';

/** Passes each connection on. A socket in the file system is what leads out of a network namespace. */
export async function forward(from: ListenOptions, to: NetConnectOpts): Promise<Server> {
  const server = createServer({ allowHalfOpen: true, noDelay: true, pauseOnConnect: true }, (caller) => {
    caller.on('error', () => undefined);
    connectTcp(to).then(
      (target) => splice(caller, target),
      () => reset(caller),
    );
  });
  await once(server.listen(from), 'listening');
  return server;
}
