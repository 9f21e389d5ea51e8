import { z } from 'zod';
import type { Logger } from '../../provider/index.js';
import { DEFAULT_HEARTBEAT_SECONDS, heartbeatSchema } from '../protocol.js';
import { atMostOneOf, fileSchema, type TokenOptions, tokenShape } from '../secrets.js';

/**
 * Gets bearer tokens from an OAuth 2 or OIDC issuer: by the refresh-token grant if `refreshTokenFile` is set, else by
 * client credentials.
 */
export interface OidcOptions {
  /** The issuer's token endpoint. */
  tokenUrl: string;
  clientId: string;
  clientSecret?: string;
  clientSecretFile?: string;
  audience?: string;
  scope?: string;
  /** Holds the refresh token, and is rewritten whenever the issuer rotates it. It must outlive restarts. */
  refreshTokenFile?: string;
  /** The first refresh token, used while `refreshTokenFile` is missing or holds one that the issuer refuses. */
  refreshToken?: string;
  /** A private CA for the issuer. Default: the system's. */
  caFile?: string;
}

/** How to check an `https://` peer and prove who we are. The files are PEM, and are read for each new connection. */
export interface ClientTlsOptions {
  /** Replaces the system's CAs. */
  caFile?: string;
  /** With `keyFile`, the client certificate. */
  certFile?: string;
  keyFile?: string;
  /** The name to expect in the certificate. Default: the URL's host. */
  serverName?: string;
  /** Accept any certificate, which lets anyone on the path read every secret. Default false. */
  insecureSkipVerify?: boolean;
}

/** Starts the executor through the system's `ssh`, which never prompts and always checks the host key. */
export interface SshOptions {
  /** A host name, or a `Host` of the ssh configuration. */
  host: string;
  /** For the remote shell, such as `podferry executor --stdio --config executor.yaml`. */
  command: string;
  user?: string;
  port?: number;
  identityFile?: string;
  /** Default: ssh's own files. */
  knownHostsFile?: string;
  /** Replaces ssh's own configuration files. */
  configFile?: string;
  /** More `-o` options, such as `{ ProxyJump: 'bastion' }`. */
  options?: Record<string, string>;
}

/** Where a peer is, and the credential for it: at most one of `token`, `tokenFile` and `oidc`. */
export interface ConnectionOptions extends TokenOptions {
  /**
   * `https://host:port[/prefix]`, `http://host:port[/prefix]` or `unix:///path`. `https://` obeys `HTTPS_PROXY` and
   * `NO_PROXY`.
   */
  url?: string;
  oidc?: OidcOptions;
  tls?: ClientTlsOptions;
}

/**
 * The settings of a `RemoteProvider`: either `url` or `ssh`. All but `logger` are also the options of the `remote`
 * module.
 */
export interface RemoteProviderOptions extends ConnectionOptions {
  ssh?: SshOptions;
  /** How often a quiet connection shows that it is alive. Three missed in a row end it. Default 10. */
  heartbeatSeconds?: number;
  /** Default: silence. */
  logger?: Logger;
}

const word = z.string().min(1);
const sshName = z.string().regex(/^[^-\s]\S*$/, 'expected a name without spaces that does not begin with "-"');

function isWebUrl(text: string): boolean {
  if (!/^https?:\/\//.test(text) || !URL.canParse(text)) return false;
  const { username, password, hash } = new URL(text);
  return username + password + hash === '';
}

export const connectionShape = {
  url: z
    .string()
    .refine(
      (url) => url.startsWith('unix:///') || (isWebUrl(url) && !url.includes('?')),
      'expected https://host:port, http://host:port or unix:///path, without a login or a query',
    ),
  ...tokenShape,
  oidc: z
    .strictObject({
      tokenUrl: z.string().refine(isWebUrl, 'expected an https:// URL without a login'),
      clientId: word,
      clientSecret: word.optional(),
      clientSecretFile: fileSchema,
      audience: word.optional(),
      scope: word.optional(),
      refreshTokenFile: fileSchema,
      refreshToken: word.optional(),
      caFile: fileSchema,
    })
    .check(atMostOneOf('clientSecret', 'clientSecretFile'))
    .refine(
      (oidc) => !oidc.refreshToken || oidc.refreshTokenFile,
      'set refreshTokenFile too, or a rotated refresh token is lost at a restart',
    )
    .refine(
      (oidc) => oidc.refreshTokenFile ?? oidc.clientSecret ?? oidc.clientSecretFile,
      'set clientSecret, clientSecretFile or refreshTokenFile',
    )
    .optional(),
  tls: z
    .strictObject({
      caFile: fileSchema,
      certFile: fileSchema,
      keyFile: fileSchema,
      serverName: word.optional(),
      insecureSkipVerify: z.boolean().optional(),
    })
    .refine((tls) => !tls.certFile === !tls.keyFile, 'set certFile and keyFile together')
    .optional(),
};

export const connectionChecks = [
  atMostOneOf('token', 'tokenFile', 'oidc'),
  z.refine<ConnectionOptions>(({ tls, url }) => !tls || url?.startsWith('https://'), {
    path: ['tls'],
    error: 'needs an https:// url',
  }),
];

export const remoteOptionsSchema = z
  .strictObject({
    ...connectionShape,
    url: connectionShape.url.optional(),
    ssh: z
      .strictObject({
        host: sshName,
        command: word,
        user: sshName.optional(),
        port: z.number().int().min(1).max(65535).optional(),
        identityFile: fileSchema,
        knownHostsFile: fileSchema,
        configFile: fileSchema,
        options: z.record(z.string().regex(/^[A-Za-z0-9]+$/), z.string()).optional(),
      })
      .optional(),
    heartbeatSeconds: heartbeatSchema.default(DEFAULT_HEARTBEAT_SECONDS),
  })
  .check(...connectionChecks)
  .refine(({ url, ssh }) => !url !== !ssh, 'set either url or ssh');
