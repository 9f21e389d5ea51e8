import type { KeyPair } from '../../node/server/x509.js';

const HOUR_MS = 3_600_000;
const YEAR_MS = 365 * 24 * HOUR_MS;

/** Whom a certificate is for. With `hosts` it is a serving certificate, else a client's. */
export interface CertificateHolder {
  user: string;
  groups?: string[];
  hosts?: string[];
}

/** A certificate authority that lives as long as one cluster. */
export interface Authority extends KeyPair {
  issue(subject: CertificateHolder): Promise<KeyPair>;
}

export async function createAuthority(): Promise<Authority> {
  // Loaded late, so that a node that only wants the memory provider does not pay for it.
  const x509 = await import('@peculiar/x509');
  const { ALGORITHM, alternativeNames, newKey } = await import('../../node/server/x509.js');
  const terms = {
    notBefore: new Date(Date.now() - HOUR_MS),
    notAfter: new Date(Date.now() + YEAR_MS),
    signingAlgorithm: ALGORITHM,
  };
  const own = await newKey();
  const root = await x509.X509CertificateGenerator.createSelfSigned({
    ...terms,
    name: 'CN=podferry-test-ca',
    keys: own.keys,
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });

  async function issue({ user, groups = [], hosts }: CertificateHolder): Promise<KeyPair> {
    const {
      keys: { publicKey },
      key,
    } = await newKey();
    const certificate = await x509.X509CertificateGenerator.create({
      ...terms,
      subject: [...groups.map((group) => ({ O: [group] })), { CN: [user] }],
      issuer: root.subject,
      publicKey,
      signingKey: own.keys.privateKey,
      extensions: [
        new x509.ExtendedKeyUsageExtension([
          hosts ? x509.ExtendedKeyUsage.serverAuth : x509.ExtendedKeyUsage.clientAuth,
        ]),
        ...(hosts ? [alternativeNames(...hosts)] : []),
      ],
    });
    return { cert: `${certificate.toString('pem')}\n`, key };
  }

  return { cert: `${root.toString('pem')}\n`, key: own.key, issue };
}
