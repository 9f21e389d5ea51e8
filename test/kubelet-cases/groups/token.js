import { IDLE, mount, sh } from '../../support/index.js';
import { TOKEN_DIR } from '../parts.js';

export default {
  'default-is-valid-and-bound': async (t) => {
    await t.pod({
      containers: [sh(`cd ${TOKEN_DIR}; echo "$(cat token) $(cat namespace) $(head -1 ca.crt)|"; ${IDLE}`)],
    });
    const [token, namespace, ...ca] = (await t.logged(/\|/)).trim().split(' ');
    return { ...(await t.review(token)), namespace: namespace === t.name, ca: ca.join(' ') };
  },

  'injected-cloud-identity': async (t) => {
    await t.create('serviceaccounts', 'app');
    const dir = '/var/run/secrets/eks.amazonaws.com/serviceaccount';
    await t.pod({
      serviceAccountName: 'app',
      volumes: [
        {
          name: 'aws-iam-token',
          projected: {
            sources: [
              { serviceAccountToken: { audience: 'sts.amazonaws.com', expirationSeconds: 86400, path: 'token' } },
            ],
          },
        },
      ],
      containers: [
        sh(`echo "$(cat $AWS_WEB_IDENTITY_TOKEN_FILE) |"; ${IDLE}`, {
          env: [{ name: 'AWS_WEB_IDENTITY_TOKEN_FILE', value: `${dir}/token` }],
          volumeMounts: [mount('aws-iam-token', dir)],
        }),
      ],
    });
    const [token] = (await t.logged(/\|/)).split(' ');
    const { exp, iat } = JSON.parse(Buffer.from(token.split('.')[1], 'base64url'));
    return {
      cloud: await t.review(token, ['sts.amazonaws.com']),
      apiServer: await t.review(token),
      seconds: exp - iat,
    };
  },

  'legacy-secret-created-after-the-pod': async (t) => {
    await t.create('serviceaccounts', 'app');
    await t.pod({
      volumes: [{ name: 'legacy', secret: { secretName: 'app-token' } }],
      containers: [
        sh('until [ -s /legacy/token ]; do sleep 0.2; done; cat /legacy/token', {
          volumeMounts: [mount('legacy', '/legacy')],
        }),
      ],
    });
    await t.event('FailedMount');
    await t.create('secrets', 'app-token', {
      type: 'kubernetes.io/service-account-token',
      metadata: { annotations: { 'kubernetes.io/service-account.name': 'app' } },
    });
    return t.review((await t.outcome()).logs.main);
  },
};
