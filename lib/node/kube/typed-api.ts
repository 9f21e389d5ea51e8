import type { IncomingHttpHeaders } from 'node:http';
import type { Configuration, RequestContext } from '@kubernetes/client-node';
import type { RawRequest } from './connection.js';

/** A reply that has been read whole. */
export interface WholeReply {
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
}

type Send = (request: Omit<RawRequest, 'signal'>) => Promise<WholeReply>;

/** The generated classes need an absolute URL. Only its path is used. */
const PLACEHOLDER_SERVER = 'https://kubernetes.invalid';

/** Settings under which the generated API classes send their requests through `send`. */
export async function configurationFor(send: Send): Promise<Configuration> {
  const k8s = await import('@kubernetes/client-node');
  const exchange = async (request: RequestContext): Promise<InstanceType<typeof k8s.ResponseContext>> => {
    const { pathname, search } = new URL(request.getUrl());
    const { status, headers, text } = await send({
      method: request.getHttpMethod(),
      path: pathname + search,
      headers: request.getHeaders(),
      body: (request.getBody() as string | undefined) || undefined,
    });
    const flat = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, String(value)]));
    return new k8s.ResponseContext(status, flat, { text: async () => text, binary: async () => Buffer.from(text) });
  };
  return k8s.createConfiguration({
    baseServer: new k8s.ServerConfiguration(PLACEHOLDER_SERVER, {}),
    httpApi: k8s.wrapHttpLibrary({ send: exchange }),
  });
}
