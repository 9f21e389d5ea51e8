import { once } from 'node:events';
import { connect } from 'node:tls';
import { expect } from 'chai';
import { readLine, writeLine } from '#lib/common/network/streams.js';
import { TOKEN_AUDIENCE } from '#lib/node/network/stand-in-pod.js';
import { StandInServer } from '#lib/node/network/stand-in-server.js';
import { openNamespace, sh, sharedCluster } from '../support/index.js';

describe("the node's port for stand-ins", () => {
  const taken = [];
  let t, server, endpoint, standIn, neighbour;

  before(async () => {
    const cluster = await sharedCluster();
    t = await openNamespace(cluster, 'no-such-node');
    [standIn, neighbour] = await Promise.all(
      ['stand-in', 'neighbour'].map((name) => t.pod({ containers: [sh('true')] }, { name })),
    );
    const take = (_socket, resolvConf) => taken.push(resolvConf);
    server = new StandInServer(cluster.client, (uid) => (uid === standIn.metadata.uid ? take : undefined));
    endpoint = await server.start('hpc', '127.0.0.1', 0);
  });
  after(async () => {
    server.stop();
    await t.close();
  });

  async function tokenOf({ metadata: { name, uid } }, audience = TOKEN_AUDIENCE) {
    const spec = { audiences: [audience], boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid } };
    return (await t.api('POST', `${t.base}/serviceaccounts/default/token`, { spec })).status.token;
  }

  async function introduce(introduction) {
    const socket = connect({ ...endpoint, cert: undefined, ca: endpoint.cert });
    await once(socket, 'secureConnect');
    writeLine(socket, { version: 1, resolvConf: '', ...introduction });
    const { error } = await readLine(socket);
    socket.destroy();
    return error;
  }

  it('takes only a token that is bound to that very pod, and meant for it', async () => {
    const [own, other] = await Promise.all([standIn, neighbour].map((pod) => tokenOf(pod)));
    const wronglySigned = [...own.split('.').slice(0, 2), other.split('.')[2]].join('.');
    for (const token of [
      undefined,
      'word',
      other,
      wronglySigned,
      await tokenOf(standIn, 'https://kubernetes.default.svc'),
    ]) {
      expect(await introduce({ token })).to.include('does not know this stand-in');
    }
    expect(await introduce({ token: own, version: 2 })).to.include('version 1');
    expect(await introduce({ token: own, resolvConf: 'own' })).to.equal(undefined);
    expect(taken).to.deep.equal(['own']);
  });
});
