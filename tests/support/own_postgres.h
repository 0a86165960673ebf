// A PostgreSQL server for one test.
#pragma once

#include <netinet/in.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/scratch_folder.h"
#include "services/server/store/schema.h"
#include "services/sql/postgres/postgres.h"
#include "support/expect.h"

namespace redpoll {

class OwnPostgres {
 public:
  OwnPostgres() : port_(free_port()), process_(fork()) {
    if (process_ != 0) return;
    execl(REDPOLL_POSTGRES_SCRIPT, "postgres", (folder_ / ".").c_str(), port_.c_str(), nullptr);
    _exit(1);
  }
  OwnPostgres(const OwnPostgres&) = delete;
  OwnPostgres& operator=(const OwnPostgres&) = delete;
  ~OwnPostgres() {
    kill(process_, SIGQUIT);
    waitpid(process_, nullptr, 0);
  }

  std::unique_ptr<Database> connect() const {
    const postgres::Address address =
        must(postgres::address_of("postgresql://redpoll:hush-hush@127.0.0.1:" + port_));
    while (true) {
      Result<std::unique_ptr<Database>> opened = postgres::open(address, server_schema());
      const bool is_starting = !opened.ok() &&
                               opened.error().message.find("connection") != std::string::npos &&
                               waitpid(process_, nullptr, WNOHANG) == 0;
      if (!is_starting) return must(std::move(opened));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }

 private:
  static std::string free_port() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    auto* const general = reinterpret_cast<sockaddr*>(&address);
    RP_CHECK(::bind(probe, general, size) == 0 && getsockname(probe, general, &size) == 0);
    close(probe);
    return text(ntohs(address.sin_port));
  }

  ScratchFolder folder_;
  std::string port_;
  pid_t process_;
};

}  // namespace redpoll
