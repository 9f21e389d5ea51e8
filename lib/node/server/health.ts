import { createServer, type Server } from 'node:http';
import { sendText } from './call.js';
import { HTTP_OPTIONS } from './server-port.js';
import type { NodeView } from './node-view.js';

/** Answers the probes of the node's own pod. They carry no credentials, so it says yes or no and nothing else. */
export function createHealthServer(view: NodeView): Server {
  return createServer(HTTP_OPTIONS, ({ url = '' }, response) => {
    const [path] = url.split('?');
    if (path !== '/livez' && path !== '/readyz') sendText(response, 404, 'this port serves only /livez and /readyz');
    else if (path === '/readyz' && view.notReady() !== undefined) sendText(response, 503, 'not ready');
    else sendText(response, 200, 'ok');
  });
}
