from contextlib import closing


def query(server, statement):
    with closing(server.connect(autocommit=True)) as connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []
