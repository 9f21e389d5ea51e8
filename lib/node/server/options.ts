import { z } from 'zod';
import { LONGEST_TIMER_MS } from '../../common/time.js';

/** The node's HTTPS API, which the API server calls for logs, exec and the like. */
export interface ServerOptions {
  /** The address to listen on. Default: the address that the Node advertises. */
  host?: string;
  /** Default 10250; 0 takes a free port. */
  port?: number;
  /** The CA whose client certificates are accepted. Default: the CA of the node's own kubeconfig. */
  clientCaFile?: string;
  /** With `keyFile`, the serving certificate; both are read again when they change. Default: a self-signed one. */
  certFile?: string;
  keyFile?: string;
  /** Ask the cluster for the serving certificate with a `kubelet-serving` CSR, and renew it. Default false. */
  requestCertificate?: boolean;
  /** A plain HTTP port that serves only `/livez` and `/readyz`, for the probes of the node's own pod. Default: none. */
  healthPort?: number;
  /**
   * How long an exec, attach or port-forward may carry nothing, not even a ping. Logs have no such limit. Default
   * 14400.
   */
  streamIdleSeconds?: number;
}

const port = z.number().int().min(0).max(65535);

export const serverOptionsSchema = z
  .strictObject({
    host: z.string().min(1).optional(),
    port: port.default(10250),
    clientCaFile: z.string().min(1).optional(),
    certFile: z.string().min(1).optional(),
    keyFile: z.string().min(1).optional(),
    requestCertificate: z.boolean().default(false),
    healthPort: port.optional(),
    streamIdleSeconds: z
      .number()
      .positive()
      .max(LONGEST_TIMER_MS / 1000)
      .default(4 * 3600),
  })
  .refine(({ certFile, keyFile }) => (certFile === undefined) === (keyFile === undefined), {
    path: ['keyFile'],
    message: 'set both certFile and keyFile, or neither',
  })
  .refine(({ certFile, requestCertificate }) => certFile === undefined || !requestCertificate, {
    path: ['requestCertificate'],
    message: 'the certificate comes either from certFile or from the cluster; remove one',
  });
