import { z } from 'zod';
import { optionSchemas } from '../../common/option-schemas.js';
import type { Logger } from '../../provider/index.js';
import { isLoopback } from '../loopback.js';
import { ownerSchema } from '../schemas.js';
import { atMostOneOf, fileSchema, type TokenOptions, tokenShape } from '../secrets.js';

/** A credential that may act for one node only: a token, a client certificate's common name, or both. */
export interface ExecutorClient extends TokenOptions {
  node: string;
  /** The node's `clusterId`. Set it where two clusters could have a node of the same name. Default: any. */
  cluster?: string;
  /** Needs `tls.clientCaFile`. */
  commonName?: string;
}

/** How an executor listens, and whom it lets in. `token` or `tokenFile` is a credential that may act for any node. */
export interface ListenOptions extends TokenOptions {
  /** Default 127.0.0.1. Any address beyond loopback needs `tls` and a credential. */
  host?: string;
  /** Default 0, which takes a free port. */
  port?: number;
  /** Listen on this unix socket instead. Only this account can open it, so a credential is optional. */
  socketFile?: string;
  /** Credentials that are each confined to the pods of one node. */
  clients?: ExecutorClient[];
  /**
   * PEM files, read again when they change. With `clientCaFile` every caller needs a certificate from that CA, as well
   * as any token.
   */
  tls?: { certFile: string; keyFile: string; clientCaFile?: string };
  /** Let anyone who can connect run pods as this account. Default false. */
  allowUnauthenticated?: boolean;
  /** Listen beyond loopback without TLS, where anyone on the path can read every secret. Default false. */
  allowUnencrypted?: boolean;
  /** A longer request gets 413. Default 16 MiB. */
  maxBodyBytes?: number;
  /** Default: silence. */
  logger?: Logger;
}

const file = optionSchemas.path;

export const listenShape = {
  host: optionSchemas.host.optional(),
  port: z.number().int().min(0).max(65535).optional(),
  socketFile: fileSchema,
  ...tokenShape,
  clients: z
    .array(
      z
        .strictObject({
          ...ownerSchema.partial({ cluster: true }).shape,
          ...tokenShape,
          commonName: z.string().min(1).optional(),
        })
        .check(atMostOneOf('token', 'tokenFile'))
        .refine(
          (client) => client.token ?? client.tokenFile ?? client.commonName,
          'set token, tokenFile or commonName',
        ),
    )
    .default([]),
  tls: z.strictObject({ certFile: file, keyFile: file, clientCaFile: fileSchema }).optional(),
  allowUnauthenticated: z.boolean().default(false),
  allowUnencrypted: z.boolean().default(false),
  maxBodyBytes: z
    .number()
    .int()
    .min(1024)
    .max(256 * 1024 * 1024)
    .default(16 * 1024 * 1024),
};

export const listenChecks = [
  atMostOneOf('token', 'tokenFile'),
  atMostOneOf('socketFile', 'host'),
  atMostOneOf('socketFile', 'port'),
  atMostOneOf('socketFile', 'tls'),
];

export type ListenSettings = z.output<z.ZodObject<typeof listenShape>>;

/** Why listening with these settings would be unsafe or useless. Serving on standard input needs none of this. */
export function objectionTo(settings: ListenSettings): string | undefined {
  const { host, socketFile, token, tokenFile, clients, tls, allowUnauthenticated, allowUnencrypted } = settings;
  if (!tls?.clientCaFile && clients.some(({ commonName }) => commonName))
    return 'a client with a commonName needs tls.clientCaFile';
  const hasCredential = socketFile ?? token ?? tokenFile ?? clients[0] ?? tls?.clientCaFile;
  if (!hasCredential && !allowUnauthenticated) {
    const remedy = 'set tokenFile, clients or tls.clientCaFile, or else allowUnauthenticated';
    return `anyone who can connect could run pods: ${remedy}`;
  }
  if (host !== undefined && !isLoopback(host) && !tls && !allowUnencrypted) {
    const remedy = 'set tls.certFile and tls.keyFile, or else allowUnencrypted';
    return `${host} is beyond loopback, where secrets need TLS: ${remedy}`;
  }
  return undefined;
}
