---
# ansible-builder build --file execution-environment.yml --tag registry.example.com/gpuops-ee:0.1.0
version: 3
images:
  base_image:
    name: quay.io/centos/centos:stream10
dependencies:
  ansible_core:
    package_pip: ansible-core>=2.19
  ansible_runner:
    package_pip: ansible-runner
  # The collection's requirements.txt and bindep.txt add the Python packages and ssh.
  galaxy: collections/requirements.yml
additional_build_steps:
  append_base:
    - RUN $PKGMGR install -y git-core gzip tar && $PKGMGR clean all
  append_final:
    - ARG HELM_VERSION=v3.19.0
    - >-
      RUN cd /tmp
      && platform=linux-$(uname -m | sed -e s/x86_64/amd64/ -e s/aarch64/arm64/)
      && archive=helm-$HELM_VERSION-$platform.tar.gz
      && curl --fail --silent --show-error --location --remote-name-all
      https://get.helm.sh/$archive https://get.helm.sh/$archive.sha256sum
      && sha256sum --check $archive.sha256sum
      && tar --extract --no-same-owner --file $archive --directory /usr/local/bin --strip-components 1 $platform/helm
      && rm $archive $archive.sha256sum
      && helm version
