import { readFile } from 'node:fs/promises';
import { expect } from 'chai';
import { ProviderError } from 'podferry';
import { ended, IDLE, main, mount, ready, sh, together, until, waitingFor } from '../../support/index.js';
import { fileIn } from './backend.js';
import { asNodeIdentity, fromSecret, IDLER, withNode } from './harness.js';

const ROLE = 'arn:aws:iam::111122223333:role/app';
const AS_APP = { ...IDLER, serviceAccountName: 'app' };
const createAccount = (t, annotations) =>
  t.create('serviceaccounts', 'app', {
    metadata: { annotations: { 'eks.amazonaws.com/role-arn': ROLE, ...annotations } },
  });
const tokenSecret = (t) =>
  t.create('secrets', 'app-token', {
    type: 'kubernetes.io/service-account-token',
    metadata: { annotations: { 'kubernetes.io/service-account.name': 'app' } },
  });

describe('cloud identity', () => {
  const it = together();

  it(
    'warns on a pod that the webhook skipped, and not on one that it served',
    withNode(async (rig) => {
      const { t } = rig;
      await createAccount(t);
      await rig.runPod(
        { ...AS_APP, containers: [sh(IDLE, { env: [{ name: 'AWS_ROLE_ARN', value: ROLE }] })] },
        { name: 'served' },
      );
      await rig.runPod(AS_APP);
      expect(await t.event('IdentityNotInjected')).to.include({ type: 'Warning' });
      expect(
        (await t.events())
          .filter(({ reason }) => reason === 'IdentityNotInjected')
          .map(({ involvedObject }) => involvedObject.name),
      ).to.deep.equal(['p']);
    }),
  );

  it(
    'adds what the webhook would when told to',
    withNode({ injectAwsIdentity: true }, async (rig) => {
      const { t } = rig;
      await createAccount(t, { 'eks.amazonaws.com/sts-regional-endpoints': 'true' });
      const spec = {
        ...AS_APP,
        automountServiceAccountToken: false,
        containers: [sh(IDLE), sh(IDLE, { name: 'skipped' })],
      };
      await rig.runPod(spec, { annotations: { 'eks.amazonaws.com/skip-containers': 'skipped' } });
      const [pod] = rig.starts();
      const folder = '/var/run/secrets/eks.amazonaws.com/serviceaccount';
      expect(pod.containers[0].env).to.include({
        AWS_ROLE_ARN: ROLE,
        AWS_WEB_IDENTITY_TOKEN_FILE: `${folder}/token`,
        AWS_STS_REGIONAL_ENDPOINTS: 'regional',
      });
      expect(pod.containers.map(({ mounts }) => mounts)).to.deep.equal([
        [{ volume: 'aws-iam-token', path: folder, readOnly: true }],
        [],
      ]);
      expect(await t.review(fileIn(pod, 'token'), ['sts.amazonaws.com'])).to.include({
        authenticated: true,
        boundTo: 'p',
      });
      await rig.restart();
      const [, update] = await until('a token from the new process', () => rig.backend.asked('updatePod')[0]);
      expect(await t.review(fileIn(update, 'token'), ['sts.amazonaws.com'])).to.include({ authenticated: true });
    }),
  );

  it(
    'refuses that setting under a node identity',
    withNode({ injectAwsIdentity: true, identity: asNodeIdentity, started: false }, async (rig) => {
      expect(await rig.start().catch((error) => error.message)).to.contain(
        'injectAwsIdentity cannot work under a system:node identity',
      );
    }),
  );

  it(
    'lets a plugin amend or reject a pod before it is resolved',
    withNode(
      {
        amendPod(pod) {
          if (pod.metadata.name === 'banned') throw new ProviderError('Rejected', 'not here');
          pod.spec.containers[0].env = fromSecret('site').env;
        },
      },
      async (rig) => {
        const { t } = rig;
        await t.secret('site', { k: 'added' });
        expect((await rig.runPod()).spec.containers[0].env).to.equal(undefined);
        expect(rig.starts()[0].containers[0].env.V).to.equal('added');
        await t.pod(IDLER, { name: 'banned' });
        expect((await t.wait(ended, 'banned')).status.message).to.contain('not here');
      },
    ),
  );

  it(
    "tells pods the operator's API address and CA, even without service links",
    withNode({ started: false }, async (rig) => {
      const ca = `# the gateway's\n${await readFile(rig.cluster.caFile, 'utf8')}`;
      await rig.start({ podApiServer: { host: 'api.example.com', port: 6443, ca } });
      await rig.runPod({ ...IDLER, enableServiceLinks: false });
      const [pod] = rig.starts();
      expect(pod.containers[0].env).to.include({
        KUBERNETES_SERVICE_HOST: 'api.example.com',
        KUBERNETES_SERVICE_PORT: '6443',
      });
      expect(fileIn(pod, 'ca.crt')).to.equal(ca);
    }),
  );
});

describe('a token Secret that is not filled', () => {
  const it = together();
  const USES = {
    'a volume': {
      volumes: [{ name: 'v', secret: { secretName: 'app-token' } }],
      containers: [sh(IDLE, { volumeMounts: [mount('v', '/v')] })],
    },
    envFrom: { containers: [sh(IDLE, { envFrom: [{ secretRef: { name: 'app-token' } }] })] },
    'a variable': { containers: [sh(IDLE, fromSecret('app-token', 'token'))] },
  };
  const explains = (pod) => /create the ServiceAccount first/.test(pod.status.message);

  for (const [use, spec] of Object.entries(USES)) {
    it(
      `is never handed over in ${use}, and the pod starts once it is`,
      withNode(async (rig) => {
        const { t } = rig;
        await t.pod({ ...spec, automountServiceAccountToken: false });
        await t.wait((pod) => pod.status.message?.endsWith('secret "app-token" not found'));
        await until('the watch', () => rig.proxy.watches(/secrets/).length);
        await tokenSecret(t);
        await t.wait(explains);
        await until(
          'Kubernetes to delete the Secret',
          async () => !(await t.api('GET', `${t.base}/secrets/app-token`)),
        );
        await until('the event', async () =>
          (await t.events()).some(({ message }) => message.includes('ServiceAccount "app" does not exist yet')),
        );
        expect(rig.starts()).to.be.empty;
        await t.create('serviceaccounts', 'app');
        await tokenSecret(t);
        await t.wait(ready);
        const [pod] = rig.starts();
        const { env } = pod.containers[0];
        expect(await t.review(fileIn(pod, 'token') ?? env.token ?? env.V)).to.include({ authenticated: true });
      }),
    );
  }

  it(
    'counts as missing for as long as Kubernetes leaves it empty',
    withNode(async (rig) => {
      const { t, proxy } = rig;
      const secret = {
        type: 'kubernetes.io/service-account-token',
        metadata: { resourceVersion: '1', annotations: { 'kubernetes.io/service-account.name': 'app' } },
      };
      proxy.on(/^GET .*\/secrets\/app-token$/, (call) => call.reply(200, secret));
      await t.pod(USES.envFrom);
      expect(main(await t.wait(waitingFor('CreateContainerConfigError'))).state.waiting.message).to.contain(
        'has no token yet',
      );
      expect(rig.starts()).to.be.empty;
    }),
  );
});
